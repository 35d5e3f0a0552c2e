//===- Calls.cpp - Tokenizing, rendering and decoding in C ----------------===//

#include "qfuse/Runtime/Text/Calls.h"

#include "qfuse/Runtime/Embed.h"
#include "qfuse/Runtime/Text/Stream.h"

namespace qfuse::text {

using runtime::Number;

qfuse_status findTables(qfuse_model *model, Needs needs, Tables &tables) {
  Bytes bytes;
  if (qfuse_status status =
          static_cast<runtime::Model *>(model)->weights.findText(bytes.data,
                                                                 bytes.size))
    return status;
  tables = openTables(bytes);
  if (needs == Needs::Nothing)
    return QFUSE_OK;
  const char *problem = bytes.size == 0
                            ? "the weights file ends before its tokenizer"
                            : tables.readString(tables.root.tokenizer.problem);
  if (!*problem && needs == Needs::Template)
    problem = tables.readString(tables.root.chatTemplate.problem);
  return *problem ? fail(QFUSE_NO_TEXT, problem) : QFUSE_OK;
}

qfuse_model_info describe(const qfuse_model *model) {
  qfuse_model_info info = {sizeof(info)};
  model->functions->describe(model, &info);
  return info;
}

qfuse_status checkText(const char *what, Bytes text) {
  if (text.size > kMaxTextBytes)
    return fail(QFUSE_INVALID_ARGUMENT, what, ": over 256 MiB of text");
  int64_t place = findInvalidByte(text);
  return place < 0 ? QFUSE_OK
                   : fail(QFUSE_INVALID_ARGUMENT, what, ": not UTF-8, at byte ",
                          Number(place).text());
}

qfuse_status report(const Machine &machine) {
  const Arena &arena = machine.arena;
  if (!arena.problem)
    return QFUSE_OK;
  if (arena.isOutOfMemory || machine.line == 0)
    return fail(arena.isOutOfMemory ? QFUSE_NO_RESOURCES
                                    : QFUSE_INVALID_ARGUMENT,
                "the chat template's input: ", arena.problem);
  return fail(QFUSE_TEMPLATE_ERROR, "the chat template, line ",
              Number(machine.line).text(), ": ", arena.problem);
}

qfuse_status report(const Tokenizer &tokenizer) {
  const Arena &arena = tokenizer.arena;
  return !arena.problem
             ? QFUSE_OK
             : fail(arena.isOutOfMemory ? QFUSE_NO_RESOURCES
                                        : QFUSE_INVALID_ARGUMENT,
                    "the tokenizer refuses the text: ", arena.problem);
}

qfuse_status report(Arena &lasting) {
  if (!lasting.problem)
    return QFUSE_OK;
  lasting.forgetFailure();
  return fail(QFUSE_NO_RESOURCES, "out of memory");
}

template <typename T>
static qfuse_status deliver(const char *caller, const Vector<T> &values,
                            void *buffer, int64_t capacity, int64_t *count) {
  *count = values.size;
  if (values.size > capacity)
    return fail(QFUSE_BUFFER_TOO_SMALL, caller, ": the capacity is ",
                Number(capacity).text(), ", and must be ",
                Number(values.size).text());
  if (values.size > 0)
    __builtin_memcpy(buffer, values.data, values.size * sizeof(T));
  return QFUSE_OK;
}

static qfuse_status tokenize(qfuse_model *model, const char *given,
                             int64_t size, uint32_t flags, int32_t *tokens,
                             int64_t capacity, int64_t *count) {
  Bytes text = size < 0 ? Bytes::of(given)
                        : Bytes{reinterpret_cast<const uint8_t *>(given), size};
  if (flags & ~(QFUSE_PARSE_SPECIAL | QFUSE_ADD_SPECIAL))
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_tokenize: an unknown flag");
  Tables tables;
  if (qfuse_status status = findTables(model, Needs::Tokenizer, tables))
    return status;
  if (qfuse_status status = checkText("qfuse_tokenize", text))
    return status;
  Tokenizer tokenizer(tables, text.size);
  auto addAround = [&](Table<int32_t> table) {
    if (View<int32_t> around = tables.view(table); flags & QFUSE_ADD_SPECIAL)
      tokenizer.tokens.append(around.data, around.count);
  };
  addAround(tables.root.tokenizer.before);
  flags &QFUSE_PARSE_SPECIAL ? tokenizer.encodeSpecial(text)
                             : tokenizer.encodePlain(text);
  addAround(tables.root.tokenizer.after);
  if (qfuse_status status = report(tokenizer))
    return status;
  return deliver("qfuse_tokenize", tokenizer.tokens, tokens, capacity, count);
}

/// To text or to tokens, by the type of `out`.
template <typename Element>
static qfuse_status render(qfuse_model *model, const char *messagesJson,
                           const char *variablesJson, Element *out,
                           int64_t capacity, int64_t *count) {
  Bytes messages = Bytes::of(messagesJson),
        variables = Bytes::of(variablesJson ? variablesJson : "");
  Tables tables;
  qfuse_status status = findTables(model, Needs::Template, tables);
  status = status ? status : checkText("the messages", messages);
  status = status ? status : checkText("the variables", variables);
  if (status != QFUSE_OK)
    return status;
  Machine machine(tables, messages.size + variables.size,
                  runtime::getLocalTime());
  Value listed = machine.readMessages(messages);
  machine.render(listed, machine.readVariables(variables),
                 /*startsAnswer=*/true);
  if (sizeof(Element) == 1)
    machine.text.push(0);
  if (machine.arena.problem)
    return report(machine);
  if (sizeof(Element) == 1)
    return deliver("qfuse_render", machine.text, out, capacity, count);
  Tokenizer tokenizer(tables, machine.text.size);
  tokenizer.encodePrompt(Bytes::of(machine.text), machine.isForeign.data);
  if (tokenizer.arena.problem)
    return report(tokenizer);
  return deliver("qfuse_render_tokens", tokenizer.tokens, out, capacity, count);
}

namespace {
struct Decoder : qfuse_decoder {
  Tables tables;
  int64_t vocabulary;
  Stream stream;
  Arena arena;
  Vector<uint8_t> text{arena};
};
} // namespace

static qfuse_status createDecoder(qfuse_model *model, qfuse_decoder **result) {
  Tables tables;
  if (qfuse_status status = findTables(model, Needs::Tokenizer, tables))
    return status;
  auto *decoder = createHandle<Decoder>();
  if (!decoder)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  decoder->tables = tables;
  decoder->vocabulary = describe(model).vocabulary_size;
  if (decoder->vocabulary < tables.root.tokenizer.texts.count)
    decoder->vocabulary = tables.root.tokenizer.texts.count;
  *result = decoder;
  return QFUSE_OK;
}

static void destroyDecoder(qfuse_decoder *decoder) {
  destroyHandle(static_cast<Decoder *>(decoder));
}

static qfuse_status decode(qfuse_decoder *handle, const int32_t *tokens,
                           int64_t count, int32_t isLast, const char **text,
                           int64_t *size) {
  Decoder &decoder = *static_cast<Decoder *>(handle);
  for (int64_t index = 0; index < count; ++index)
    if (tokens[index] < 0 || tokens[index] >= decoder.vocabulary)
      return fail(QFUSE_INVALID_ARGUMENT, "qfuse_decode: tokens[",
                  Number(index).text(), "] is ", Number(tokens[index]).text(),
                  ", outside the vocabulary of ",
                  Number(decoder.vocabulary).text());
  decoder.text.size = 0;
  for (int64_t index = 0; index < count; ++index)
    decoder.stream.push(decoder.tables, tokens[index], decoder.text);
  if (isLast) {
    decoder.stream.flush(decoder.text);
    decoder.stream = {};
  }
  *text = terminate(decoder.text);
  *size = decoder.text.size;
  return report(decoder.arena);
}

static qfuse_status findStop(qfuse_model *, const char *text, int64_t size,
                             const char *const *stops, int64_t count,
                             int64_t *shown, int32_t *found) {
  Stop stop = {size};
  for (int64_t index = 0; index < count; ++index) {
    if (!stops[index])
      return fail(QFUSE_INVALID_ARGUMENT, "qfuse_find_stop: a null string");
    stop.seek({reinterpret_cast<const uint8_t *>(text), size},
              Bytes::of(stops[index]));
  }
  *shown = stop.shown;
  *found = stop.isFound;
  return QFUSE_OK;
}

// NOLINTNEXTLINE(readability-identifier-naming): kTextSymbol.
extern "C" const runtime::TextFunctions qfuse_text_functions = {
    sizeof(runtime::TextFunctions),
    tokenize,
    render<char>,
    render<int32_t>,
    createDecoder,
    destroyDecoder,
    decode,
    findStop,
    describeSampling,
    createSampler,
    destroySampler,
    sample,
    createChat,
    destroyChat,
    configureChat,
    addMessage,
    setMessages,
    makePiece,
    runtime::nameAdapter,
    runtime::setContextAdapter,
    runtime::nameContextAdapter,
    setChatAdapter,
    runtime::describeEmbedding,
    embed,
    rerank};

} // namespace qfuse::text
