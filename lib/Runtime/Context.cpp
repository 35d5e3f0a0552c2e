//===- Context.cpp - Sequences of tokens ----------------------------------===//
//
// A context is a length and a cache. Slots past the length mean nothing, so a
// call that fails or is cancelled has changed nothing until it sets the length.
// Only a recurrent state changes in place; a call that may be cancelled saves
// that first. Saving it for the rare errors too would slow every token, so
// those spoil the context instead.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Model.h"

using namespace qfuse::runtime;

static constexpr int64_t kMaxTokens = 1 << 24, kSystemPageBytes = 4096;
/// Later positions count up from a coordinate, so this leaves them room in an
/// int32.
static constexpr int32_t kMaxCoordinate = 1 << 30;

namespace {

/// Lives at the start of its own pages; its arrays follow it.
struct Context : qfuse_context {
  Pages memory;
  Model *model;
  int64_t capacity, length;
  /// For each slot, the default position of the next.
  int32_t *following;
  uint8_t *visible, *state, *savedState, *cache;
  /// A row of zeros, which stands for every row of an input that a batch lacks.
  const float *zeros;
  bool isSpoiled;
};

} // namespace

/// What one slot takes in `following` and `visible` together.
static constexpr int64_t kSlotBytes = 5;

static const LanguageTables &getTables() { return *qfuse_tables.language; }

static int64_t countPages(int64_t tokens) {
  return (tokens + kPageTokens - 1) / kPageTokens;
}

static qfuse_status requireLanguage() {
  if (qfuse_tables.language)
    return QFUSE_OK;
  return fail(
      QFUSE_NO_FORWARD_PASS,
      qfuse_tables.tower
          ? "this object has a vision tower, and no language model"
      : qfuse_tables.graphCount
          ? "this object has graphs, for qfuse_run, and no language model"
          : "this object has just layers, for qfuse_linear, and no "
            "forward pass");
}

qfuse_status qfuse::runtime::describeModel(const qfuse_model *,
                                           qfuse_model_info *info) {
  if (qfuse_status status = requireLanguage())
    return status;
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the model info's size to sizeof(qfuse_model_info)");
  const LanguageTables &tables = getTables();
  *info = {.size = info->size,
           .has_logits = int32_t(tables.hasLogits),
           .vocabulary_size = tables.vocabulary,
           .hidden_size = tables.hiddenSize,
           .max_positions = tables.maxPositions,
           .bytes_per_token = tables.pageBytes / kPageTokens + kSlotBytes,
           .hidden_states = tables.hidden,
           .hidden_state_count = tables.hiddenCount,
           .stop_tokens = tables.stopTokens,
           .stop_token_count = tables.stopTokenCount,
           .state_bytes = tables.stateBytes,
           .has_coordinates = int32_t(tables.isMultimodal),
           .deepstack_count = int32_t(tables.deepstack)};
  return QFUSE_OK;
}

qfuse_status qfuse::runtime::createContext(qfuse_model *model,
                                           int64_t maxTokens,
                                           qfuse_context **result) {
  if (qfuse_status status = requireLanguage())
    return status;
  if (maxTokens < 1 || maxTokens > kMaxTokens)
    return fail(QFUSE_INVALID_ARGUMENT, "max_tokens must be from 1 to ",
                Number(kMaxTokens).text());
  int64_t pages = countPages(maxTokens), slots = pages * kPageTokens;
  int64_t head = int64_t(sizeof(Context)) + slots * kSlotBytes +
                 4 * (getTables().deepstack + 1) * getTables().hiddenSize;
  head += -head & (kSystemPageBytes - 1);
  int64_t stateBytes = getTables().stateBytes;
  int64_t size = head + 2 * stateBytes + pages * getTables().pageBytes;
  Pages memory = allocatePages(size);
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "no memory for a context of ",
                Number(size).text(), " bytes");
  auto *context = reinterpret_cast<Context *>(memory.data);
  *context = {
      {model->functions}, memory, static_cast<Model *>(model), maxTokens};
  context->following = reinterpret_cast<int32_t *>(context + 1);
  context->visible = reinterpret_cast<uint8_t *>(context->following + slots);
  context->zeros = reinterpret_cast<float *>(context->visible + slots);
  context->state = memory.data + head;
  context->savedState = context->state + stateBytes;
  context->cache = context->savedState + stateBytes;
  *result = context;
  return QFUSE_OK;
}

void qfuse::runtime::destroyContext(qfuse_context *context) {
  releasePages(static_cast<Context *>(context)->memory);
}

static qfuse_status checkRoom(const Context &context, int64_t used,
                              int64_t more) {
  if (more <= context.capacity - used)
    return QFUSE_OK;
  return fail(QFUSE_CONTEXT_FULL, "the context has room for ",
              Number(context.capacity - used).text(), " of its ",
              Number(context.capacity).text(), " tokens, and not for ",
              Number(more).text());
}

static qfuse_status checkBatch(const Context &context,
                               const qfuse_batch &batch) {
  const LanguageTables &tables = getTables();
  const char *problem = nullptr;
  if (context.isSpoiled)
    problem =
        "an earlier error spoiled this context's recurrent state; reset it";
  else if (batch.count < 0 ||
           (batch.count > 0 && !batch.tokens && !batch.embeddings))
    problem = "a negative count, or neither tokens nor embeddings";
  else if (batch.count == 0 && batch.logits && !batch.all_logits)
    problem = "with no tokens there is no last one to give logits for";
  else if (batch.logits && !tables.hasLogits)
    problem = "this object gives no logits; compile with --outputs logits";
  else if (batch.hidden && tables.hiddenCount == 0)
    problem =
        "this object gives no hidden states; compile with --outputs hidden:N";
  else if (batch.coordinates && (batch.positions || !tables.isMultimodal))
    problem = "coordinates take the place of positions, and only in a model "
              "with multimodal RoPE";
  else if (batch.deepstack && tables.deepstack == 0)
    problem = "this model takes no deepstack embeddings";
  if (problem)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: ", problem);
  if (qfuse_status status = checkRoom(context, context.length, batch.count))
    return status;

  for (int64_t index = 0; index < batch.count; ++index) {
    int32_t token = batch.tokens ? batch.tokens[index] : -1;
    if (token < (batch.embeddings ? -1 : 0) || token >= tables.vocabulary)
      return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: tokens[",
                  Number(index).text(), "] is ", Number(token).text(),
                  ", outside the vocabulary of ",
                  Number(tables.vocabulary).text());
    if (batch.positions && batch.positions[index] < 0)
      return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: positions[",
                  Number(index).text(), "] is negative");
  }
  for (int64_t index = 0; batch.coordinates && index < 3 * batch.count; ++index)
    if (uint32_t(batch.coordinates[index]) > kMaxCoordinate)
      return fail(QFUSE_INVALID_ARGUMENT,
                  "qfuse_eval: the coordinates of token ",
                  Number(index / 3).text(), " must be from 0 to ",
                  Number(kMaxCoordinate).text());
  return QFUSE_OK;
}

static int32_t getDefaultPosition(const Context &context, int64_t slot) {
  return slot == 0 ? 0 : context.following[slot - 1];
}

static int32_t getCoordinate(const Context &context, const qfuse_batch &batch,
                             int64_t index, int axis) {
  if (batch.coordinates)
    return batch.coordinates[3 * index + axis];
  return batch.positions ? batch.positions[index]
                         : getDefaultPosition(context, context.length + index);
}

/// Fills in the batch's slots. Returns one more than its highest coordinate.
static int64_t placeTokens(Context &context, const qfuse_batch &batch) {
  int64_t extent = 0;
  for (int64_t index = 0; index < batch.count; ++index) {
    for (int axis = 0; axis < 3; ++axis)
      if (int64_t own = getCoordinate(context, batch, index, axis);
          own >= extent)
        extent = own + 1;
    int64_t slot = context.length + index;
    int32_t next = getDefaultPosition(context, slot);
    if (!batch.coordinates)
      ++next;
    else if (extent > next)
      next = int32_t(extent);
    context.following[slot] = next;
    context.visible[slot] = !batch.mask || batch.mask[index];
  }
  return extent;
}

/// Runs the batch's tokens from `first` on, as many as one chunk holds.
static qfuse_status runChunk(Context &context, const qfuse_batch &batch,
                             int64_t first, int64_t extent) {
  const LanguageTables &tables = getTables();
  int64_t left = batch.count - first, slot = context.length + first;
  int64_t rows = left < kChunkRows ? left : kChunkRows;
  int32_t tokens[kChunkRows], coordinates[3 * kChunkRows];
  uint8_t hasDeepstack[kChunkRows];
  for (int64_t row = 0; row < rows; ++row) {
    tokens[row] = batch.tokens ? batch.tokens[first + row] : -1;
    hasDeepstack[row] = batch.deepstack && tokens[row] < 0;
    for (int axis = 0; axis < 3; ++axis)
      coordinates[3 * row + axis] =
          getCoordinate(context, batch, first + row, axis);
  }
  int64_t width = tables.hiddenSize, wanted = 0;
  float *logits = nullptr,
        *hidden = batch.hidden ? batch.hidden + first * width : nullptr;
  if (batch.logits && (batch.all_logits || rows == left)) {
    wanted = batch.all_logits ? rows : 1;
    logits = batch.logits + (batch.all_logits ? first * tables.vocabulary : 0);
  }
  auto bindFloats = [&](const float *all, int64_t count) {
    return all ? Buffer{all + first * count, rows, 4 * count}
               : Buffer{context.zeros, rows, 0};
  };

  Bindings bindings;
  bindings[kPages] = {context.cache};
  bindings[kRecurrent] = {context.state};
  bindings[kTokens] = {tokens, rows, 4};
  bindings[kEmbeddings] = bindFloats(batch.embeddings, width);
  bindings[kCoordinates] = {coordinates, rows, 12};
  bindings[kUnmasked] = {context.visible + slot, rows, 1};
  bindings[kBatch] = {context.visible, slot + rows, 1};
  bindings[kExtent] = {nullptr, extent};
  bindings[kWanted] = {nullptr, wanted};
  bindings[kDeepstack] = bindFloats(batch.deepstack, tables.deepstack * width);
  bindings[kHasDeepstack] = {hasDeepstack, rows, 1};
  bindings[kLogits] = {logits, wanted, 4 * tables.vocabulary};
  bindings[kHidden] = {hidden, rows, hidden ? 4 * width : 0,
                       4 * batch.count * width};
  if (qfuse_status status = runEntry(*context.model->backend,
                                     {"qfuse_eval", tables.entry, rows,
                                      batch.cancel, batch.cancel_context},
                                     bindings))
    return status;

  bool isFinite = areFinite(logits, wanted * tables.vocabulary);
  for (int64_t state = 0; hidden && state < tables.hiddenCount; ++state)
    isFinite &= areFinite(hidden + state * batch.count * width, rows * width);
  return isFinite
             ? QFUSE_OK
             : fail(QFUSE_NOT_FINITE,
                    "qfuse_eval: the results are not finite: an embedding "
                    "is not, or a key or a value is beyond 65504, the most "
                    "that the f16 cache holds");
}

qfuse_status qfuse::runtime::evaluate(qfuse_context *handle,
                                      const qfuse_batch *given) {
  auto &context = *static_cast<Context *>(handle);
  if (given->size < sizeof(qfuse_batch))
    return fail(QFUSE_INVALID_ARGUMENT,
                "a batch must start from qfuse_default_batch()");
  const qfuse_batch &batch = *given;
  if (qfuse_status status = checkBatch(context, batch))
    return status;
  int64_t extent = placeTokens(context, batch);
  int64_t savedBytes = batch.cancel ? getTables().stateBytes : 0;
  __builtin_memcpy(context.savedState, context.state, savedBytes);
  for (int64_t first = 0; first < batch.count; first += kChunkRows) {
    if (qfuse_status status = runChunk(context, batch, first, extent)) {
      __builtin_memcpy(context.state, context.savedState, savedBytes);
      context.isSpoiled = savedBytes != getTables().stateBytes;
      return status;
    }
  }
  context.length += batch.count;
  return QFUSE_OK;
}

qfuse_status qfuse::runtime::rewindContext(qfuse_context *handle,
                                           int64_t length) {
  auto &context = *static_cast<Context *>(handle);
  if (length < 0 || length > context.length)
    return fail(QFUSE_INVALID_ARGUMENT, "cannot rewind a context of ",
                Number(context.length).text(), " tokens to ",
                Number(length).text());
  int64_t stateBytes = getTables().stateBytes;
  if (length == context.length && length != 0)
    return QFUSE_OK;
  if (length != 0 && stateBytes != 0)
    return fail(QFUSE_INVALID_ARGUMENT,
                "this model's recurrent state cannot be rewound; to come back "
                "to a context, keep a copy of it with qfuse_context_copy");
  __builtin_memset(context.state, 0, stateBytes);
  context.length = length;
  context.isSpoiled = false;
  return QFUSE_OK;
}

qfuse_status qfuse::runtime::copyContext(qfuse_context *target,
                                         const qfuse_context *source) {
  auto &to = *static_cast<Context *>(target);
  const auto &from = *static_cast<const Context *>(source);
  if (source->functions != target->functions || from.model != to.model)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_context_copy: the contexts belong to different models");
  if (&to == &from)
    return QFUSE_OK;
  if (qfuse_status status = checkRoom(to, 0, from.length))
    return status;
  __builtin_memcpy(to.following, from.following, 4 * from.length);
  __builtin_memcpy(to.visible, from.visible, from.length);
  __builtin_memcpy(to.state, from.state, getTables().stateBytes);
  __builtin_memcpy(to.cache, from.cache,
                   countPages(from.length) * getTables().pageBytes);
  to.length = from.length;
  to.isSpoiled = from.isSpoiled;
  return QFUSE_OK;
}

int64_t qfuse::runtime::countTokens(const qfuse_context *context) {
  return static_cast<const Context *>(context)->length;
}

int64_t qfuse::runtime::countBytes(const qfuse_context *context) {
  return int64_t(static_cast<const Context *>(context)->memory.size);
}
