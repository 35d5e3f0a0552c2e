//===- Chunk.cpp - The rows of one run of a language model ----------------===//

#include "qfuse/Runtime/Chunk.h"

namespace qfuse::runtime {

/// A larger staging buffer is not kept for the next chunk.
static constexpr size_t kKeptStagingBytes = 256 << 20;

// A row of zeros follows the chunk. It stands for each row of an input that no
// batch has.
size_t Chunk::countBytes() {
  return sizeof(Chunk) +
         4 * (getLanguage().deepstack + 1) * getLanguage().hiddenSize;
}

int32_t getCoordinate(const Context &context, const qfuse_batch &batch,
                      int64_t index, int axis) {
  if (batch.coordinates)
    return batch.coordinates[3 * index + axis];
  if (batch.positions)
    return batch.positions[index];
  int64_t slot = context.length + index;
  return slot == 0 ? 0 : context.following[slot - 1];
}

qfuse_status Chunk::add(Context &context, const qfuse_batch &given,
                        int64_t number) {
  int64_t past = context.reached, first = past - context.length;
  int64_t left = given.count - first,
          count = left < kChunkRows - rows ? left : kChunkRows - rows;
  if (qfuse_status status = context.advance(count, batch.rows + rows))
    return status;
  Segment &segment = segments[pieceCount];
  segment = {rows, count, past, context.visible, context.pages};
  Piece &piece = pieces[pieceCount++];
  piece = {&given, number, first, wanted, 0};
  for (int64_t index = first; index < first + count; ++index, ++rows) {
    batch.rows[rows].segment = &segment;
    tokens[rows] = given.tokens ? given.tokens[index] : -1;
    for (int axis = 0; axis < 3; ++axis)
      coordinates[rows][axis] = getCoordinate(context, given, index, axis);
    extents[rows] = context.extent;
    unmasked[rows] = context.visible[context.length + index];
    hasDeepstack[rows] = given.deepstack && tokens[rows] < 0;
    if (given.logits && (given.all_logits || index + 1 == given.count))
      batch.wanted[wanted++] = int32_t(rows);
  }
  piece.wanted = wanted - piece.firstWanted;
  if (batch.longest < context.reached)
    batch.longest = context.reached;
  return QFUSE_OK;
}

float *Chunk::findLogits(const Piece &piece) const {
  const qfuse_batch &given = *piece.batch;
  return given.logits && given.all_logits
             ? given.logits + piece.first * getLanguage().vocabulary
             : given.logits;
}

float *Chunk::findHidden(const Piece &piece, int64_t state) const {
  return piece.batch->hidden +
         (state * piece.batch->count + piece.first) * getLanguage().hiddenSize;
}

/// One batch needs no copies.
void Chunk::bindInPlace(Bindings &bindings) const {
  const Piece &piece = pieces[0];
  const qfuse_batch &given = *piece.batch;
  int64_t width = getLanguage().hiddenSize,
          deep = getLanguage().deepstack * width;
  if (given.embeddings)
    bindings[kEmbeddings] = {given.embeddings + piece.first * width, rows,
                             4 * width};
  if (given.deepstack)
    bindings[kDeepstack] = {given.deepstack + piece.first * deep, rows,
                            4 * deep};
  if (given.hidden)
    bindings[kHidden] = {findHidden(piece, 0), rows, 4 * width,
                         4 * given.count * width};
  bindings[kLogits].data = findLogits(piece);
}

bool Chunk::bindStaged(Pages &staging, Bindings &bindings) const {
  const LanguageTables &tables = getLanguage();
  int64_t width = tables.hiddenSize;
  // Floats for each row, or 0 if no batch has them.
  int64_t embedded = 0, deep = 0, hidden = 0;
  for (const Piece *piece = pieces; piece < pieces + pieceCount; ++piece) {
    embedded = piece->batch->embeddings ? width : embedded;
    deep = piece->batch->deepstack ? tables.deepstack * width : deep;
    hidden = piece->batch->hidden ? tables.hiddenCount * width : hidden;
  }
  size_t size =
      4 * (wanted * tables.vocabulary + rows * (embedded + deep + hidden));
  if (size > staging.size) {
    releasePages(staging);
    staging = allocatePages(size);
    if (!staging.data)
      return false;
  }

  auto *next = reinterpret_cast<float *>(staging.data);
  bindings[kLogits].data = next;
  next += wanted * tables.vocabulary;
  auto gather = [&](Slot slot, const float *qfuse_batch::*field,
                    int64_t floats) {
    if (floats == 0)
      return;
    bindings[slot] = {next, rows, 4 * floats};
    for (int64_t index = 0; index < pieceCount; ++index) {
      int64_t count = segments[index].rows * floats;
      if (const float *given = pieces[index].batch->*field)
        __builtin_memcpy(next, given + pieces[index].first * floats, 4 * count);
      else
        __builtin_memset(next, 0, 4 * count);
      next += count;
    }
  };
  gather(kEmbeddings, &qfuse_batch::embeddings, embedded);
  gather(kDeepstack, &qfuse_batch::deepstack, deep);
  if (hidden != 0)
    bindings[kHidden] = {next, rows, 4 * width, 4 * rows * width};
  return true;
}

bool Chunk::deliver(int64_t index, Bindings &bindings) const {
  const LanguageTables &tables = getLanguage();
  const Piece &piece = pieces[index];
  auto copy = [&](float *to, Slot slot, int64_t first, int64_t count) {
    if (pieceCount > 1 && count != 0)
      __builtin_memcpy(to,
                       static_cast<const float *>(bindings[slot].data) + first,
                       4 * count);
    return areFinite(to, count);
  };
  bool isFinite =
      copy(findLogits(piece), kLogits, piece.firstWanted * tables.vocabulary,
           piece.wanted * tables.vocabulary);
  for (int64_t state = 0; piece.batch->hidden && state < tables.hiddenCount;
       ++state)
    isFinite &=
        copy(findHidden(piece, state), kHidden,
             (state * rows + segments[index].firstRow) * tables.hiddenSize,
             segments[index].rows * tables.hiddenSize);
  return isFinite;
}

qfuse_status Chunk::run(Model &model, EntryCall call, int64_t &culprit) {
  if (rows == 0)
    return QFUSE_OK;
  Bindings bindings;
  bindings[kTokens] = {tokens, rows, 4};
  bindings[kEmbeddings] = bindings[kDeepstack] = {this + 1, rows, 0};
  bindings[kCoordinates] = {coordinates, rows, 12};
  bindings[kUnmasked] = {unmasked, rows, 1};
  bindings[kBatch] = {&batch};
  bindings[kExtent] = {extents, rows, 4};
  bindings[kWanted] = {nullptr, wanted};
  bindings[kHasDeepstack] = {hasDeepstack, rows, 1};
  bindings[kLogits] = {nullptr, wanted, 4 * getLanguage().vocabulary};
  bindings[kHidden] = {nullptr, rows};
  if (pieceCount == 1)
    bindInPlace(bindings);
  else if (!bindStaged(model.staging, bindings))
    return fail(QFUSE_NO_RESOURCES, call.caller, ": no memory for the results");

  call.rows = rows;
  qfuse_status status = runEntry(*model.backend, call, bindings);
  for (int64_t index = 0; status == QFUSE_OK && index < pieceCount; ++index) {
    if (deliver(index, bindings))
      continue;
    culprit = pieces[index].number;
    status = fail(QFUSE_NOT_FINITE,
                  "qfuse_eval: the results are not finite: an embedding is "
                  "not, or a key or a value is beyond 65504, the most that the "
                  "f16 cache holds");
  }
  if (model.staging.size > kKeptStagingBytes) {
    releasePages(model.staging);
    model.staging = {};
  }
  return status;
}

} // namespace qfuse::runtime
