//===- Passages.cpp - The tokens of texts to embed or rerank --------------===//

#include "qfuse/Runtime/Embed.h"
#include "qfuse/Runtime/Text/Calls.h"

namespace qfuse::text {

namespace {
/// Frames texts as the tokenizer does, and holds the tokens of all of them.
struct Framer {
  explicit Framer(const char *caller) : caller(caller) {}

  qfuse_status encode(Bytes text, const char *prompt, Vector<int32_t> &into);
  void add(const int32_t *more, int64_t count, int32_t type);
  void addAlone(const Vector<int32_t> &text);
  void addPair(const Vector<int32_t> &query, const Vector<int32_t> &text);

  const char *caller;
  Tables tables;
  int64_t maxTokens = runtime::getLanguage().pooling->maxTokens;
  Arena arena;
  Vector<int32_t> tokens{arena}, types{arena};
};
} // namespace

qfuse_status Framer::encode(Bytes text, const char *prompt,
                            Vector<int32_t> &into) {
  if (qfuse_status status = checkText(caller, text))
    return status;
  Tokenizer tokenizer(tables, Bytes::of(prompt).size + text.size);
  Vector<uint8_t> whole(tokenizer.arena);
  if (*prompt) {
    whole.append(prompt, Bytes::of(prompt).size);
    whole.append(text.data, text.size);
    text = Bytes::of(whole);
  }
  tokenizer.encodePlain(text);
  into.size = 0;
  into.append(tokenizer.tokens.data, tokenizer.tokens.size);
  return report(tokenizer);
}

void Framer::add(const int32_t *more, int64_t count, int32_t type) {
  for (int64_t index = 0; index < count; ++index) {
    tokens.append(more + index, 1);
    types.push(type);
  }
}

void Framer::addAlone(const Vector<int32_t> &text) {
  View<int32_t> before = tables.view(tables.root.tokenizer.before),
                after = tables.view(tables.root.tokenizer.after);
  int64_t room = maxTokens - before.count - after.count;
  auto addAround = [&](View<int32_t> around) {
    for (uint32_t index = 0; index < around.count; ++index) {
      int32_t token = around[index];
      add(&token, 1, 0);
    }
  };
  addAround(before);
  add(text.data, text.size < room ? text.size : room, 0);
  addAround(after);
}

// As in `tokenizers`, the longer text is cut first, and then both by halves.
void Framer::addPair(const Vector<int32_t> &query,
                     const Vector<int32_t> &text) {
  View<PairItem> items = tables.view(tables.root.pair);
  int64_t room = maxTokens - (items.count - 2);
  int64_t sizes[] = {query.size, text.size};
  bool isQueryLonger = query.size > text.size;
  int64_t &shorter = sizes[isQueryLonger], &longer = sizes[!isQueryLonger];
  shorter = shorter < room / 2 ? shorter : room / 2;
  longer = longer < room - shorter ? longer : room - shorter;
  for (uint32_t index = 0; index < items.count; ++index) {
    auto [token, type] = items[index];
    if (token == PairItem::kFirstText)
      add(query.data, sizes[0], type);
    else if (token == PairItem::kSecondText)
      add(text.data, sizes[1], type);
    else
      add(&token, 1, type);
  }
}

static Bytes viewText(const char *text, int64_t size) {
  return size < 0 ? Bytes::of(text)
                  : Bytes{reinterpret_cast<const uint8_t *>(text), size};
}

static qfuse_status runTexts(qfuse_model *model, const char *caller,
                             const char *query, int64_t querySize,
                             qfuse_passages passages) {
  const runtime::PoolingTables &pooling = *runtime::getLanguage().pooling;
  Framer framer(caller);
  Vector<int32_t> first(framer.arena), own(framer.arena);
  Vector<int64_t> sizes(framer.arena);
  qfuse_status status = findTables(model, Needs::Tokenizer, framer.tables);
  if (status == QFUSE_OK && query)
    status = framer.encode(viewText(query, querySize), pooling.prompt, first);
  if (status != QFUSE_OK)
    return status;
  for (int64_t index = 0; index < passages.count; ++index) {
    const char *text = passages.texts[index];
    int64_t size = passages.sizes ? passages.sizes[index] : -1;
    status = text ? framer.encode(viewText(text, size),
                                  query ? "" : pooling.prompt, own)
                  : fail(QFUSE_INVALID_ARGUMENT, caller, ": a null text");
    if (status != QFUSE_OK)
      return fail(status, qfuse_last_error(), " (in passage ",
                  runtime::Number(index).text(), ")");
    int64_t start = framer.tokens.size;
    query ? framer.addPair(first, own) : framer.addAlone(own);
    sizes.push(framer.tokens.size - start);
  }
  Vector<const int32_t *> tokens(framer.arena), types(framer.arena);
  for (int64_t start = 0; int64_t size : sizes) {
    tokens.push(framer.tokens.data + start);
    types.push(framer.types.data + start);
    start += size;
  }
  if (qfuse_status status = report(framer.arena))
    return status;
  passages.tokens = tokens.data;
  passages.sizes = sizes.data;
  // transformers gives no types to a model that has just one.
  passages.types =
      query && runtime::getLanguage().encoderTypes > 1 ? types.data : nullptr;
  return runtime::runPassages(*static_cast<runtime::Model *>(model), caller,
                              passages);
}

static qfuse_status runPassages(qfuse_model *model, bool reranks,
                                const char *query, int64_t querySize,
                                const qfuse_passages &passages) {
  const char *caller = reranks ? "qfuse_rerank" : "qfuse_embed";
  qfuse_embedding_info info = {sizeof(info)};
  qfuse_status status = runtime::describeEmbedding(model, &info);
  if (reranks && info.label_count == 0)
    return fail(QFUSE_NO_FORWARD_PASS, caller,
                ": this model has no reranker's head");
  if (status != QFUSE_OK)
    return status;
  if (!reranks && info.width == 0)
    return fail(QFUSE_NO_FORWARD_PASS, caller, ": this model is a reranker");
  if (passages.size < sizeof(passages) || passages.count < 0)
    return fail(QFUSE_INVALID_ARGUMENT, caller,
                ": the passages need the size sizeof(qfuse_passages), and no "
                "negative count");
  if (passages.count == 0)
    return QFUSE_OK;
  if (!passages.results ||
      (passages.texts ? passages.tokens || passages.types
                      : !passages.tokens || !passages.sizes || query))
    return fail(QFUSE_INVALID_ARGUMENT, caller,
                ": expected results, and either texts, or tokens with their "
                "sizes and no query");
  return passages.texts
             ? runTexts(model, caller, query, querySize, passages)
             : runtime::runPassages(*static_cast<runtime::Model *>(model),
                                    caller, passages);
}

qfuse_status embed(qfuse_model *model, const qfuse_passages *passages) {
  return runPassages(model, /*reranks=*/false, nullptr, 0, *passages);
}

qfuse_status rerank(qfuse_model *model, const char *query, int64_t querySize,
                    const qfuse_passages *passages) {
  return runPassages(model, /*reranks=*/true, query, querySize, *passages);
}

} // namespace qfuse::text
