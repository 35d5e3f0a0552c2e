//===- Embed.cpp - From whole passages to one row each --------------------===//
//
// Each passage has a context for the length of one pass, and a pass takes as
// many passages as fill a chunk.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Embed.h"

#include "qfuse/Runtime/Context.h"

namespace qfuse::runtime {

/// The model keeps a cache of about so many bytes, or so many pages if fewer.
static constexpr int64_t kKeptCacheBytes = 64 << 20, kMostPages = 64;

qfuse_status describeEmbedding(const qfuse_model *,
                               qfuse_embedding_info *info) {
  const PoolingTables *pooling = getLanguage().pooling;
  if (!pooling)
    return fail(QFUSE_NO_FORWARD_PASS,
                "this object gives no embeddings: its checkpoint names no "
                "pooling, or --outputs left out 'embedding'");
  if (info->size < sizeof(*info))
    return fail(
        QFUSE_INVALID_ARGUMENT,
        "set the embedding info's size to sizeof(qfuse_embedding_info)");
  *info = {info->size, int32_t(pooling->normalizes),
           pooling->modeCount * getLanguage().hiddenSize, pooling->labels,
           pooling->maxTokens};
  return QFUSE_OK;
}

/// Reduces `count` rows of hidden states to one.
static void pool(Pooling mode, const float *rows, int64_t count, float *into) {
  int64_t width = getLanguage().hiddenSize;
  __builtin_memcpy(into, rows + (mode == Pooling::Last ? count - 1 : 0) * width,
                   4 * width);
  if (mode == Pooling::First || mode == Pooling::Last)
    return;
  float total = 1;
  for (int64_t row = 1; row < count; ++row) {
    const float *x = rows + row * width;
    float weight = mode == Pooling::WeightedMean ? float(row + 1) : 1;
    total += weight;
    for (int64_t i = 0; i < width; ++i)
      into[i] = mode != Pooling::Max ? into[i] + weight * x[i]
                : x[i] > into[i]     ? x[i]
                                     : into[i];
  }
  if (mode == Pooling::RootMean)
    total = __builtin_elementwise_sqrt(total);
  for (int64_t i = 0; mode != Pooling::Max && i < width; ++i)
    into[i] /= total;
}

static void normalize(float *row, int64_t width) {
  double squares = 0;
  for (int64_t i = 0; i < width; ++i)
    squares += double(row[i]) * row[i];
  auto length = float(__builtin_elementwise_sqrt(squares));
  for (int64_t i = 0; length > 0 && i < width; ++i)
    row[i] /= length;
}

/// What runs passages, one pass at a time. It lives in pages of its own, and
/// the hidden states of `longest` rows follow it.
struct Pass {
  static qfuse_status open(Model &model, int64_t longest, Pass *&result);
  qfuse_status run(const char *caller, const qfuse_passages &passages);

  qfuse_status add(const qfuse_passages &passages, int64_t index);
  void deliver(float *results) const;

  Pages memory;
  qfuse_cache *cache;
  int64_t maxPages;
  /// Each is made at its first use, and is empty between passes.
  qfuse_context *contexts[kMostPages];
  qfuse_batch batches[kMostPages];
  int32_t coordinates[kChunkRows][3];
  int64_t count, rows, pages;
};

qfuse_status Pass::open(Model &model, int64_t longest, Pass *&result) {
  const LanguageTables &tables = getLanguage();
  Pages memory = allocatePages(sizeof(Pass) + 4 * longest * tables.hiddenCount *
                                                  tables.hiddenSize);
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  auto &pass = *reinterpret_cast<Pass *>(memory.data);
  pass.memory = memory;
  pass.maxPages = kKeptCacheBytes /
                  (countTokenBytes() * kPageTokens + 2 * tables.stateBytes);
  if (pass.maxPages > kMostPages)
    pass.maxPages = kMostPages;
  if (pass.maxPages < countPages(longest))
    pass.maxPages = countPages(longest);
  qfuse_status status =
      createCache(&model, pass.maxPages * kPageTokens, &pass.cache);
  if (status == QFUSE_OK)
    result = &pass;
  else
    releasePages(memory);
  return status;
}

void closePass(Pass *pass) {
  if (!pass)
    return;
  for (qfuse_context *context : pass->contexts)
    if (context)
      destroyContext(context);
  destroyCache(pass->cache);
  releasePages(pass->memory);
}

qfuse_status Pass::add(const qfuse_passages &passages, int64_t index) {
  const LanguageTables &tables = getLanguage();
  int64_t size = passages.sizes[index], labels = tables.pooling->labels;
  qfuse_context *&context = contexts[count];
  if (qfuse_status status =
          context ? QFUSE_OK : createContextIn(cache, &context))
    return status;
  qfuse_batch &batch = batches[count++] = qfuse_default_batch();
  batch.count = size;
  batch.tokens = passages.tokens[index];
  batch.cancel = count == 1 ? passages.cancel : nullptr;
  batch.cancel_context = passages.cancel_context;
  if (labels != 0)
    batch.logits = passages.results + index * labels;
  else
    batch.hidden = reinterpret_cast<float *>(this + 1) +
                   rows * tables.hiddenCount * tables.hiddenSize;
  if (passages.types) {
    batch.coordinates = coordinates[rows];
    for (int32_t token = 0; token < size; ++token) {
      coordinates[rows + token][0] = token;
      coordinates[rows + token][1] = passages.types[index][token];
    }
  }
  rows += size;
  pages += countPages(size);
  return setContextAdapter(context, passages.adapters ? passages.adapters[index]
                                    : tables.adapterCount != 0
                                        ? tables.adapters[0]
                                        : "");
}

void Pass::deliver(float *results) const {
  const PoolingTables &pooling = *getLanguage().pooling;
  int64_t width = getLanguage().hiddenSize;
  for (const qfuse_batch *batch = batches; batch < batches + count; ++batch) {
    for (int64_t mode = 0; mode < pooling.modeCount; ++mode)
      pool(pooling.modes[mode],
           batch->hidden + pooling.state * batch->count * width, batch->count,
           results + mode * width);
    if (pooling.normalizes)
      normalize(results, pooling.modeCount * width);
    results += pooling.modeCount * width;
  }
}

/// Null if there is nothing wrong with it.
static const char *findProblem(const qfuse_passages &passages, int64_t index) {
  const LanguageTables &tables = getLanguage();
  int64_t size = passages.sizes[index];
  if (size < 1)
    return "has no tokens";
  if (!passages.tokens[index] || (passages.types && !passages.types[index]) ||
      (passages.adapters && !passages.adapters[index]))
    return "has a null pointer";
  if (size > tables.pooling->maxTokens)
    return "has more tokens than the model's max_tokens";
  for (int64_t at = 0; at < size; ++at) {
    if (uint32_t(passages.tokens[index][at]) >= tables.vocabulary)
      return "has a token outside the vocabulary";
    if (passages.types &&
        uint32_t(passages.types[index][at]) >= tables.encoderTypes)
      return "has a type of token that the model lacks";
  }
  return nullptr;
}

qfuse_status Pass::run(const char *caller, const qfuse_passages &passages) {
  int64_t width = getLanguage().pooling->modeCount * getLanguage().hiddenSize;
  qfuse_status status = QFUSE_OK;
  for (int64_t next = 0; status == QFUSE_OK && next < passages.count;) {
    int64_t first = next;
    count = rows = pages = 0;
    do
      status = add(passages, next++);
    while (status == QFUSE_OK && next < passages.count && count < kMostPages &&
           rows + passages.sizes[next] <= kChunkRows &&
           pages + countPages(passages.sizes[next]) <= maxPages);
    if (status == QFUSE_OK)
      status = evaluatePassages(caller, contexts, batches, count);
    if (status == QFUSE_OK)
      deliver(passages.results + first * width);
    for (int64_t index = 0; index < count; ++index)
      rewindContext(contexts[index], 0);
  }
  return status;
}

qfuse_status runPassages(Model &model, const char *caller,
                         const qfuse_passages &passages) {
  int64_t longest = kChunkRows;
  for (int64_t index = 0; index < passages.count; ++index) {
    if (const char *problem = findProblem(passages, index))
      return fail(QFUSE_INVALID_ARGUMENT, caller, ": passage ",
                  Number(index).text(), " ", problem);
    longest = longest < passages.sizes[index] ? passages.sizes[index] : longest;
    if (passages.token_counts)
      passages.token_counts[index] = passages.sizes[index];
  }
  Lock lock(model.passTurn);
  // What a decoder's long passage needs is not kept.
  Pass *own = nullptr, *&pass = longest > kChunkRows ? own : model.pass;
  qfuse_status status = pass ? QFUSE_OK : Pass::open(model, longest, pass);
  if (status == QFUSE_OK)
    status = pass->run(caller, passages);
  closePass(own);
  return status;
}

} // namespace qfuse::runtime
