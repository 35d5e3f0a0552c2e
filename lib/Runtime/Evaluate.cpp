//===- Evaluate.cpp - Appending batches to contexts, all or none ----------===//

#include "qfuse/Runtime/Chunk.h"
#include "qfuse/Runtime/Embed.h"

namespace qfuse::runtime {

/// Later positions count up from a coordinate, so this leaves them room in an
/// int32.
static constexpr int32_t kMaxCoordinate = 1 << 30;

/// An encoder looks its positions and types up in tables.
static qfuse_status checkEncoded(const Context &context,
                                 const qfuse_batch &batch) {
  const LanguageTables &tables = getLanguage();
  int64_t most =
      tables.maxPositions < kChunkRows ? tables.maxPositions : kChunkRows;
  if (batch.count > most)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_eval: this encoder takes at most ", Number(most).text(),
                " tokens");
  for (int64_t index = 0;
       (batch.positions || batch.coordinates) && index < batch.count; ++index)
    if (getCoordinate(context, batch, index, 0) >= tables.maxPositions ||
        getCoordinate(context, batch, index, 1) >= tables.encoderTypes)
      return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: token ",
                  Number(index).text(),
                  " has a position or a type that this encoder lacks");
  return QFUSE_OK;
}

static qfuse_status checkBatch(const Context &context, const qfuse_batch &batch,
                               bool isGreedy, bool isPassage) {
  const LanguageTables &tables = getLanguage();
  bool isEncoder = tables.encoderTypes != 0;
  const char *problem = nullptr;
  if (batch.size < sizeof(qfuse_batch))
    problem = "a batch must start from qfuse_default_batch()";
  else if (context.isInCall)
    problem = "the context is in this call already";
  else if (batch.count < 0 ||
           (batch.count > 0 && !batch.tokens && !batch.embeddings))
    problem = "a negative count, or neither tokens nor embeddings";
  else if (batch.count > 0 && !batch.embeddings && !tables.takesTokens)
    problem = "this object takes the hidden states of earlier decoder blocks, "
              "as embeddings";
  else if (batch.count == 0 && batch.logits && !batch.all_logits)
    problem = "with no tokens there is no last one to give logits for";
  else if (isGreedy && (batch.count == 0 || batch.logits))
    problem = "a greedy batch must have tokens, and ask for no logits";
  else if (isEncoder && (batch.logits || isGreedy) && !isPassage)
    problem = "an encoder predicts no tokens; it is for qfuse_embed or "
              "qfuse_rerank";
  else if (isEncoder && batch.count != 0 && context.length != 0)
    problem = "an encoder takes a whole sequence, into an empty context";
  else if ((batch.logits || isGreedy) && !tables.hasLogits && !isEncoder)
    problem = "this object gives no logits; compile with --outputs logits";
  else if (batch.hidden && tables.hiddenCount == 0)
    problem =
        "this object gives no hidden states; compile with --outputs hidden:N";
  else if (batch.coordinates &&
           (batch.positions || !(tables.isMultimodal || isEncoder)))
    problem = "coordinates take the place of positions, and only in a model "
              "with multimodal RoPE";
  else if (batch.deepstack && tables.deepstack == 0)
    problem = "this model takes no deepstack embeddings";
  if (problem)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: ", problem);
  if (qfuse_status status = context.checkRoom(context.length, batch.count))
    return status;
  if (qfuse_status status = isEncoder ? checkEncoded(context, batch) : QFUSE_OK)
    return status;

  for (int64_t index = 0, run = 0; index < batch.count; ++index) {
    run = isJoined(batch, index) ? run + 1 : 1;
    if (run > kChunkRows)
      return fail(QFUSE_INVALID_ARGUMENT,
                  "qfuse_eval: this model takes a run of embeddings as one "
                  "image, which may have at most ",
                  Number(kChunkRows).text(), " tokens");
    int32_t token = batch.tokens ? batch.tokens[index] : -1;
    if (token < (batch.embeddings ? -1 : 0) || token >= tables.vocabulary)
      return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: tokens[",
                  Number(index).text(), "] is ", Number(token).text(),
                  ", outside the vocabulary of ",
                  Number(tables.vocabulary).text());
    if (batch.positions && batch.positions[index] < 0)
      return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: positions[",
                  Number(index).text(), "] is negative");
    if (tables.hasPositionTable &&
        (batch.positions ? batch.positions[index] : context.length + index) >=
            tables.maxPositions)
      return fail(QFUSE_CONTEXT_FULL, "this model has only ",
                  Number(tables.maxPositions).text(), " positions");
  }
  for (int64_t index = 0; batch.coordinates && index < 3 * batch.count; ++index)
    if (uint32_t(batch.coordinates[index]) > kMaxCoordinate)
      return fail(QFUSE_INVALID_ARGUMENT,
                  "qfuse_eval: the coordinates of token ",
                  Number(index / 3).text(), " must be from 0 to ",
                  Number(kMaxCoordinate).text());
  return QFUSE_OK;
}

/// Fills in the batch's slots, and the context's extent.
static void placeTokens(Context &context, const qfuse_batch &batch) {
  int64_t extent = 0;
  for (int64_t index = 0; index < batch.count; ++index) {
    for (int axis = 0; axis < 3; ++axis)
      if (int64_t own = getCoordinate(context, batch, index, axis);
          own >= extent)
        extent = own + 1;
    int64_t slot = context.length + index;
    int32_t next = slot == 0 ? 0 : context.following[slot - 1];
    if (!batch.coordinates)
      ++next;
    else if (extent > next)
      next = int32_t(extent);
    context.following[slot] = next;
    context.visible[slot] = !batch.mask || batch.mask[index];
    if (getLanguage().longFrom != 0)
      context.tokens[slot] =
          batch.embeddings || getCoordinate(context, batch, index, 0) != slot
              ? -1
              : batch.tokens[index];
  }
  context.extent = int32_t(extent < INT32_MAX ? extent : INT32_MAX);
}

namespace {
struct Call {
  Context &getContext(int64_t index) const {
    return *static_cast<Context *>(contexts[index]);
  }
  qfuse_status begin();
  qfuse_status turnKeys(Context &context, const qfuse_batch &batch) const;
  qfuse_status run();
  static int isCancelled(void *call);

  const char *caller;
  qfuse_context *const *contexts;
  const qfuse_batch *batches;
  int64_t count;
  /// For `qfuse_eval_greedy`.
  int32_t *tokens = nullptr;
  bool arePassages = false;
  /// If not 0, the extent of the call for which this one evaluates its context
  /// again.
  int32_t outerExtent = 0;
  /// How many contexts have begun, and whose error ended the call, if anyone's.
  int64_t begun = 0, culprit = -1;
};
} // namespace

static qfuse_status evaluateAll(Call &call);

/// LongRoPE turns a sequence's keys by its length. When `batch` takes that
/// across `longFrom`, in either direction, the tokens so far are evaluated
/// again.
qfuse_status Call::turnKeys(Context &context, const qfuse_batch &batch) const {
  int64_t length = context.length, from = getLanguage().longFrom;
  auto wanted = context.extent > from ? Sequence::kLong : Sequence::kShort;
  if (from == 0 || batch.count == 0 || context.turning == wanted)
    return QFUSE_OK;
  for (int64_t slot = 0; slot < length; ++slot)
    if (context.tokens[slot] < 0)
      return fail(
          QFUSE_INVALID_ARGUMENT,
          "qfuse_eval: this model's keys all change at ", Number(from).text(),
          " tokens, and those of embeddings or of given positions cannot be "
          "made again; pass the whole sequence to an empty context");
  qfuse_batch again = qfuse_default_batch();
  again.count = length;
  again.tokens = context.tokens;
  again.mask = context.visible;
  again.cancel = batch.cancel;
  again.cancel_context = batch.cancel_context;
  qfuse_context *handle = &context;
  Call call{.caller = caller,
            .contexts = &handle,
            .batches = &again,
            .count = 1,
            .outerExtent = context.extent};
  context.turning = wanted;
  context.length = context.floor = 0;
  qfuse_status status = evaluateAll(call);
  context.length = context.goal = length;
  if (status != QFUSE_OK)
    context.turning = Sequence::kLost;
  return status;
}

qfuse_status Call::begin() {
  for (culprit = 0; culprit < count; ++culprit) {
    if (!contexts[culprit] ||
        contexts[culprit]->functions != contexts[0]->functions ||
        getContext(culprit).cache->model != getContext(0).cache->model)
      return fail(QFUSE_INVALID_ARGUMENT,
                  "the context is null, or not of the first one's model");
    Context &context = getContext(culprit);
    if (qfuse_status status =
            checkBatch(context, batches[culprit], tokens, arePassages))
      return status;
    placeTokens(context, batches[culprit]);
    if (outerExtent != 0)
      context.extent = outerExtent;
    else if (qfuse_status status = turnKeys(context, batches[culprit]))
      return status;
    ++begun;
    if (qfuse_status status = context.begin(batches[culprit].count))
      return status;
  }
  culprit = -1;
  return QFUSE_OK;
}

int Call::isCancelled(void *call) {
  const Call &self = *static_cast<Call *>(call);
  for (int64_t index = 0; index < self.count; ++index)
    if (const qfuse_batch &batch = self.batches[index];
        batch.cancel && batch.cancel(batch.cancel_context))
      return 1;
  return 0;
}

qfuse_status Call::run() {
  Model &model = *getContext(0).cache->model;
  auto &chunk = *reinterpret_cast<Chunk *>(model.chunk.data);
  for (int64_t index = 0; index < count;) {
    Lock lock(model.turn);
    for (chunk.clear(tokens); index < count && !chunk.isFull();) {
      Context &context = getContext(index);
      if (context.reached == context.goal)
        ++index;
      else if (qfuse_status status =
                   chunk.add(context, batches[index], index)) {
        culprit = index;
        return status;
      }
    }
    if (qfuse_status status = chunk.run(
            model, {caller, getLanguage().entry, 0, isCancelled, this},
            culprit))
      return status;
  }
  return QFUSE_OK;
}

static qfuse_status evaluateAll(Call &call) {
  qfuse_status status = call.begin();
  if (status == QFUSE_OK)
    status = call.run();
  for (int64_t index = 0; index < call.begun; ++index)
    call.getContext(index).end(/*commits=*/status == QFUSE_OK);
  return status;
}

qfuse_status evaluate(qfuse_context *context, const qfuse_batch *batch) {
  Call call{"qfuse_eval", &context, batch, 1};
  return evaluateAll(call);
}

qfuse_status evaluatePassages(const char *caller,
                              qfuse_context *const *contexts,
                              const qfuse_batch *batches, int64_t count) {
  Call call{caller, contexts, batches, count, nullptr, /*arePassages=*/true};
  return evaluateAll(call);
}

static qfuse_status evaluateSeveral(Call call) {
  qfuse_status status = evaluateAll(call);
  if (call.culprit < 0)
    return status;
  // The message may be its own first part, since each byte stays in its place.
  return fail(status, qfuse_last_error(), " (in sequence ",
              Number(call.culprit).text(), ")");
}

qfuse_status evaluateMany(qfuse_context *const *contexts,
                          const qfuse_batch *batches, int64_t count) {
  return evaluateSeveral({"qfuse_eval_many", contexts, batches, count});
}

qfuse_status evaluateGreedily(qfuse_context *const *contexts,
                              const qfuse_batch *batches, int64_t count,
                              int32_t *tokens) {
  return evaluateSeveral(
      {"qfuse_eval_greedy", contexts, batches, count, tokens});
}

} // namespace qfuse::runtime
