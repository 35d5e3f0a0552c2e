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
  if (axis == 1 && getLanguage().encoderTypes != 0)
    return 0;
  if (batch.positions)
    return batch.positions[index];
  int64_t slot = context.length + index;
  return slot == 0 ? 0 : context.following[slot - 1];
}

bool isJoined(const qfuse_batch &batch, int64_t index) {
  return getLanguage().looksAhead && index > 0 && index < batch.count &&
         (!batch.tokens || getLanguage().encoderTypes != 0 ||
          (batch.tokens[index] < 0 && batch.tokens[index - 1] < 0));
}

qfuse_status Chunk::add(Context &context, const qfuse_batch &given,
                        int64_t number) {
  int64_t past = context.reached, first = past - context.length;
  int64_t left = given.count - first,
          count = left < kChunkRows - rows ? left : kChunkRows - rows;
  for (; count > 0 && isJoined(given, first + count); --count)
    isClosed = true;
  if (count == 0)
    return QFUSE_OK;
  for (int64_t row = count; row-- > 0;)
    aheads[rows + row] =
        isJoined(given, first + row + 1) ? aheads[rows + row + 1] + 1 : 0;
  if (qfuse_status status = context.advance(count, batch.rows + rows))
    return status;
  Segment &segment = segments[pieceCount];
  segment = {rows, count, past, context.visible, context.pages};
  Piece &piece = pieces[pieceCount++];
  piece = {&given, number, first, wanted, 0};
  int64_t chosenRow = getLanguage().encoderTypes != 0 ? 0 : given.count - 1;
  for (int64_t index = first; index < first + count; ++index, ++rows) {
    batch.rows[rows].segment = &segment;
    tokens[rows] = given.tokens ? given.tokens[index] : -1;
    for (int axis = 0; axis < 3; ++axis)
      coordinates[rows][axis] = getCoordinate(context, given, index, axis);
    extents[rows] = context.extent;
    adapters[rows] = float(context.adapter);
    unmasked[rows] = context.visible[context.length + index];
    hasDeepstack[rows] = given.deepstack && tokens[rows] < 0;
    if ((given.logits && given.all_logits) ||
        ((given.logits || greedyTokens) && index == chosenRow))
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
             ? given.logits + piece.first * countLogits()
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
  // A GPU picks the tokens itself.
  int64_t logits = greedyTokens && hasDevice() ? 0 : wanted * countLogits();
  size_t size = 4 * (logits + rows * (embedded + deep + hidden));
  if (size > staging.size) {
    releasePages(staging);
    staging = allocatePages(size);
    if (!staging.data)
      return false;
  }

  auto *next = reinterpret_cast<float *>(staging.data);
  bindings[kLogits].data = logits != 0 ? next : nullptr;
  next += logits;
  auto gather = [&](Slot slot, const float *qfuse_batch::*field,
                    int64_t floats) {
    if (floats == 0)
      return;
    bindings[slot] = makeInput(next, rows, 4 * floats);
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
    bindings[kHidden] = {
        next, rows, 4 * width, 4 * rows * width, 0, 4 * rows * hidden};
  return true;
}

/// -1 unless all are finite.
static int32_t findHighest(const float *logits, int64_t count) {
  int32_t best = 0;
  for (int32_t token = 1; token < count; ++token)
    best = logits[token] > logits[best] ? token : best;
  return areFinite(logits, count) ? best : -1;
}

bool Chunk::deliver(int64_t index, Bindings &bindings) const {
  const LanguageTables &tables = getLanguage();
  const Piece &piece = pieces[index];
  auto copy = [&](float *to, Slot slot, int64_t first, int64_t count) {
    if (isStaged() && count != 0)
      __builtin_memcpy(to,
                       static_cast<const float *>(bindings[slot].data) + first,
                       4 * count);
    return areFinite(to, count);
  };
  int64_t firstLogit = piece.firstWanted * countLogits();
  bool isFinite = true;
  if (!greedyTokens) {
    isFinite = copy(findLogits(piece), kLogits, firstLogit,
                    piece.wanted * countLogits());
  } else if (piece.wanted != 0) {
    const auto *logits = static_cast<const float *>(bindings[kLogits].data);
    greedyTokens[piece.number] =
        hasDevice() ? chosen[piece.firstWanted]
                    : findHighest(logits + firstLogit, countLogits());
    isFinite = greedyTokens[piece.number] >= 0;
  }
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
  bindings[kTokens] = makeInput(tokens, rows, 4);
  bindings[kEmbeddings] = bindings[kDeepstack] = {
      this + 1, rows, 0, 0, int64_t(countBytes() - sizeof(Chunk))};
  bindings[kCoordinates] = makeInput(coordinates, rows, 12);
  bindings[kUnmasked] = makeInput(unmasked, rows, 1);
  bindings[kBatch] = {&batch, rows};
  bindings[kExtent] = makeInput(extents, rows, 4);
  bindings[kAhead] = makeInput(aheads, rows, 4);
  bindings[kWanted] = {nullptr, wanted};
  bindings[kHasDeepstack] = makeInput(hasDeepstack, rows, 1);
  bindings[kLogits] = makeOutput(nullptr, wanted, 4 * countLogits());
  bindings[kHidden] = {nullptr, rows};
  if (getLanguage().adapterCount != 0)
    bindings[kAdapter] = makeInput(adapters, rows, 4);
  call.chooses = greedyTokens && wanted != 0;
  if (call.chooses)
    bindings[kFirstTensor + 1] = makeOutput(chosen, wanted, 4);
  if (!isStaged())
    bindInPlace(bindings);
  else if (!bindStaged(model.staging, bindings))
    return fail(QFUSE_NO_RESOURCES, call.caller, ": no memory for the results");

  call.rows = rows;
  qfuse_status status = runEntry(*model.backend, call, bindings);
  for (int64_t index = 0; status == QFUSE_OK && index < pieceCount; ++index) {
    if (deliver(index, bindings))
      continue;
    culprit = pieces[index].number;
    status =
        fail(QFUSE_NOT_FINITE,
             "qfuse_eval: the results are not finite: an embedding is "
             "not, or a key or a value is beyond 65504, the most that the "
             "f16 cache holds",
             hasDevice()
                 ? "; or so is a layer's input, which --activations f32 allows"
                 : "");
  }
  if (model.staging.size > kKeptStagingBytes) {
    releasePages(model.staging);
    model.staging = {};
  }
  return status;
}

} // namespace qfuse::runtime
