//===- Chat.cpp - A conversation in one context ---------------------------===//

#include "qfuse/Runtime/Context.h"
#include "qfuse/Runtime/Text/Answer.h"
#include "qfuse/Runtime/Text/Transcript.h"

namespace qfuse::text {

namespace {
struct Chat : qfuse_chat {
  ~Chat() {
    qfuse_context_destroy(context);
    qfuse_sampler_destroy(sampler);
  }
  qfuse_status configure(const qfuse_chat_options &options);
  qfuse_status fit();
  qfuse_status readPrompt();
  qfuse_status predict();
  qfuse_status advance(int32_t &ending);
  void endAnswer();

  qfuse_model *model = nullptr;
  qfuse_context *context = nullptr;
  qfuse_sampler *sampler = nullptr;
  Tables tables;
  int64_t capacity = 0, maxTokens = 0;

  Arena arena;
  /// A zero ends each of the stop strings.
  Vector<uint8_t> variables{arena}, stops{arena};
  Transcript transcript{arena, tables};
  Answer answer{arena, tables};
  bool isAnswering = false;
  /// The tokens in the context; those of the answer, of which the last is not
  /// in the context yet; and those of the prompt with that answer.
  Vector<int32_t> held{arena}, made{arena}, prompt{arena};
  Vector<float> logits{arena};
  /// Where a recurrent model can go back to.
  int64_t mark = 0;
  /// Its counts run on from piece to piece.
  qfuse_piece piece = {};
};
} // namespace

static const char *findBadOption(const qfuse_chat_options &options) {
  static_assert(runtime::kMaxTokens == 16777216);
  if (options.size < sizeof(options))
    return "options need the size sizeof(qfuse_chat_options)";
  if (options.context_tokens < 0 ||
      options.context_tokens > runtime::kMaxTokens)
    return "context must have from 1 to 16777216 tokens";
  if (options.max_tokens < 0 || options.stop_string_count < 0)
    return "max_tokens and stop_string_count cannot be negative";
  for (int64_t index = 0; index < options.stop_string_count; ++index)
    if (!options.stop_strings || !options.stop_strings[index])
      return "stop string is null";
  return nullptr;
}

qfuse_status Chat::configure(const qfuse_chat_options &options) {
  constexpr int64_t kUsualContext = 8192, kUsualAnswer = 1024;
  if (const char *problem = findBadOption(options))
    return fail(QFUSE_INVALID_ARGUMENT, "a chat's ", problem);
  Bytes json = Bytes::of(options.variables ? options.variables : "");
  if (qfuse_status status = checkText("the variables", json))
    return status;
  Machine machine(tables, json.size, {});
  machine.readVariables(json);
  Vector<uint8_t> strings(machine.arena);
  auto addStop = [&](const char *string) {
    strings.append(string, Bytes::of(string).size + 1);
  };
  View<Text> own = tables.view(tables.root.chat.stopStrings);
  for (uint32_t index = 0; index < own.count; ++index)
    addStop(tables.readString(own[index]));
  for (int64_t index = 0; index < options.stop_string_count; ++index)
    addStop(options.stop_strings[index]);
  if (qfuse_status status = report(machine))
    return status;
  if (qfuse_status status = checkText("the stop strings", Bytes::of(strings)))
    return status;

  qfuse_model_info info = describe(model);
  int64_t size = options.context_tokens > 0           ? options.context_tokens
                 : info.max_positions < kUsualContext ? info.max_positions
                                                      : kUsualContext;
  logits.resize(info.vocabulary_size);
  variables.reserve(json.size);
  stops.reserve(strings.size);
  qfuse_sampler *newSampler = nullptr;
  qfuse_context *newContext = nullptr;
  qfuse_status status = report(arena);
  status =
      status ? status : createSampler(model, options.sampling, &newSampler);
  if (status == QFUSE_OK && size != capacity)
    status = qfuse_context_create(model, size, &newContext);
  // Nothing has changed so far, and nothing can fail from here on.
  qfuse_sampler_destroy(status == QFUSE_OK ? sampler : newSampler);
  if (status != QFUSE_OK)
    return status;
  endAnswer();
  sampler = newSampler;
  if (newContext) {
    if (context)
      qfuse_context_set_adapter(newContext, qfuse_context_adapter(context));
    qfuse_context_destroy(context);
    context = newContext;
    capacity = size;
    held.size = mark = 0;
  }
  maxTokens = options.max_tokens > 0 ? options.max_tokens
                                     : tables.root.sampling.maxTokens;
  maxTokens = maxTokens > 0 ? maxTokens : kUsualAnswer;
  variables.size = stops.size = 0;
  variables.append(json.data, json.size);
  stops.append(strings.data, strings.size);
  return QFUSE_OK;
}

/// Makes `prompt`, and drops the oldest turns if that is too long. All the rest
/// must then be evaluated again, so it makes room for several turns at once.
qfuse_status Chat::fit() {
  qfuse_status status = QFUSE_OK;
  auto fits = [&](int64_t skipped, int64_t room) {
    status = transcript.encode(skipped, Bytes::of(variables), true, prompt);
    prompt.append(made.data, made.size);
    return status != QFUSE_OK || prompt.size <= room;
  };
  if (fits(0, capacity))
    return status;
  int64_t low = 0;
  for (int64_t high = transcript.countTurns() - 1; low < high;) {
    int64_t middle = (low + high) / 2;
    if (fits(middle, capacity * 3 / 4))
      high = middle;
    else
      low = middle + 1;
  }
  if (!fits(low, capacity))
    return fail(QFUSE_CONTEXT_FULL, "the prompt has ",
                runtime::Number(prompt.size).text(),
                " tokens, and the context has room for ",
                runtime::Number(capacity).text());
  if (status == QFUSE_OK) {
    transcript.dropTurns(low);
    piece.dropped_turns += low;
  }
  return status;
}

static int64_t countShared(const Vector<int32_t> &a, const Vector<int32_t> &b) {
  int64_t count = 0;
  while (count < a.size && count < b.size && a[count] == b[count])
    ++count;
  return count;
}

/// Evaluates what of `prompt` is new, and at least its last token.
qfuse_status Chat::readPrompt() {
  if (prompt.size == 0)
    return fail(QFUSE_TEMPLATE_ERROR, "the prompt has no tokens");
  int64_t shared = countShared(held, prompt);
  held.size =
      qfuse_context_reach(context, shared < prompt.size ? shared : shared - 1);
  qfuse_status status = qfuse_context_rewind(context, held.size);
  piece.reused_tokens = held.size;
  piece.prompt_tokens = prompt.size - made.size;

  // The next prompt may write this answer in another way, but has all that
  // precedes it. A template may refuse to render just that.
  Arena scratch;
  Vector<int32_t> question(scratch);
  if (describe(model).state_bytes > 0 &&
      transcript.encode(0, Bytes::of(variables), false, question) == QFUSE_OK)
    if (int64_t end = countShared(question, prompt); end >= held.size) {
      if (mark != end)
        qfuse_context_unmark(context, mark);
      qfuse_context_mark(context, mark = end);
    }

  held.reserve(prompt.size);
  status = status ? status : report(arena);
  status = status ? status
                  : qfuse_eval(context, &prompt[held.size],
                               prompt.size - held.size, logits.data);
  if (status == QFUSE_OK)
    held.append(&prompt[held.size], prompt.size - held.size);
  return status;
}

/// Computes the logits of the answer's next token.
qfuse_status Chat::predict() {
  if (!isAnswering) {
    made.size = 0;
    if (qfuse_status status = fit()) {
      transcript.takeBack();
      return status;
    }
    answer.start(prompt);
    return readPrompt();
  }
  if (held.size == capacity) {
    qfuse_status status = fit();
    return status ? status : readPrompt();
  }
  if (!held.reserve(held.size + 1))
    return report(arena);
  qfuse_status status = qfuse_eval(context, made.end() - 1, 1, logits.data);
  held.append(made.end() - 1, status == QFUSE_OK);
  return status;
}

/// Makes one token, unless the answer ends before it.
qfuse_status Chat::advance(int32_t &ending) {
  if (qfuse_status status = predict()) {
    ending = QFUSE_NO_ROOM;
    return isAnswering && status == QFUSE_CONTEXT_FULL ? QFUSE_OK : status;
  }
  qfuse_draw draw = {sizeof(draw), logits.data, held.data, held.size,
                     made.size};
  if (qfuse_status status = sample(sampler, &draw))
    return status;
  isAnswering = true;
  if (draw.is_stop) {
    ending = QFUSE_STOP_TOKEN;
    return QFUSE_OK;
  }
  made.push(draw.token);
  ending = answer.push(draw.token, Bytes::of(stops)) ? QFUSE_STOP_STRING
           : made.size >= maxTokens                  ? QFUSE_MAX_TOKENS
                                                     : QFUSE_GOES_ON;
  return report(arena);
}

void Chat::endAnswer() {
  if (!isAnswering)
    return;
  isAnswering = false;
  answer.finish();
  Arena scratch;
  Vector<uint8_t> content(scratch);
  answer.markControls(content);
  transcript.add(Bytes::of("assistant"), Bytes::of(content),
                 Bytes::of(answer.thought));
}

qfuse_status configureChat(qfuse_chat *chat,
                           const qfuse_chat_options *options) {
  qfuse_chat_options usual = {sizeof(usual)};
  return static_cast<Chat *>(chat)->configure(options ? *options : usual);
}

qfuse_status createChat(qfuse_model *model, const qfuse_chat_options *options,
                        qfuse_chat **result) {
  auto *chat = createHandle<Chat>();
  if (!chat)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  chat->model = model;
  qfuse_status status = findTables(model, Needs::Template, chat->tables);
  status = status ? status : configureChat(chat, options);
  if (status == QFUSE_OK)
    *result = chat;
  else
    destroyHandle(chat);
  return status;
}

void destroyChat(qfuse_chat *chat) { destroyHandle(static_cast<Chat *>(chat)); }

qfuse_status addMessage(qfuse_chat *handle, const char *role,
                        const char *text) {
  Chat &chat = *static_cast<Chat *>(handle);
  if (!*role)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_chat_add: the role is empty");
  if (qfuse_status status = checkText("the role", Bytes::of(role)))
    return status;
  if (qfuse_status status = checkText("the message", Bytes::of(text)))
    return status;
  chat.endAnswer();
  chat.transcript.add(Bytes::of(role), Bytes::of(text));
  return report(chat.arena);
}

qfuse_status setMessages(qfuse_chat *handle, const char *messages) {
  Chat &chat = *static_cast<Chat *>(handle);
  if (qfuse_status status = checkText("the messages", Bytes::of(messages)))
    return status;
  if (qfuse_status status = chat.transcript.replace(Bytes::of(messages)))
    return status;
  chat.isAnswering = false;
  chat.piece.dropped_turns = 0;
  return QFUSE_OK;
}

qfuse_status setChatAdapter(qfuse_chat *handle, const char *name) {
  Chat &chat = *static_cast<Chat *>(handle);
  int64_t adapter = 0;
  if (qfuse_status status = runtime::findAdapter(name, adapter))
    return status;
  if (adapter == static_cast<runtime::Context *>(chat.context)->adapter)
    return QFUSE_OK;
  chat.endAnswer();
  qfuse_context_reset(chat.context);
  chat.held.size = chat.mark = 0;
  return qfuse_context_set_adapter(chat.context, name);
}

qfuse_status makePiece(qfuse_chat *handle, qfuse_piece *result) {
  Chat &chat = *static_cast<Chat *>(handle);
  if (result->size < sizeof(*result))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the piece's size to sizeof(qfuse_piece)");
  Answer &answer = chat.answer;
  int64_t thought = chat.isAnswering ? answer.thought.size : 0,
          text = chat.isAnswering ? answer.text.size : 0;
  qfuse_piece &piece = chat.piece;
  qfuse_status status = chat.advance(piece.ending);
  if (status != QFUSE_OK || piece.ending != QFUSE_GOES_ON)
    chat.endAnswer();
  const char *allThought = terminate(answer.thought),
             *allText = terminate(answer.text);
  if (status != QFUSE_OK || chat.arena.problem)
    return status ? status : report(chat.arena);
  piece.size = result->size;
  piece.thought = allThought + thought;
  piece.text = allText + text;
  piece.thought_size = answer.thought.size - thought;
  piece.text_size = answer.text.size - text;
  piece.answer_tokens = chat.made.size;
  *result = piece;
  return QFUSE_OK;
}

} // namespace qfuse::text
