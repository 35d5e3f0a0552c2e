//===- Transcript.cpp - A chat's messages ---------------------------------===//

#include "qfuse/Runtime/Text/Transcript.h"

namespace qfuse::text {

static uint8_t classifyRole(Bytes role) {
  return role == Bytes::of("system")      ? ChatTables::kSystem
         : role == Bytes::of("user")      ? ChatTables::kUser
         : role == Bytes::of("assistant") ? ChatTables::kAssistant
                                          : 0;
}

void Transcript::write(const char *text) {
  json.append(text, Bytes::of(text).size);
}

void Transcript::writeString(Bytes text) {
  json.push('"');
  for (int64_t at = 0; at < text.size; ++at) {
    uint8_t byte = text.data[at];
    if (byte >= ' ' && byte != '"' && byte != '\\') {
      json.push(byte);
      continue;
    }
    write("\\u00");
    json.push('0' + byte / 16);
    json.push("0123456789abcdef"[byte % 16]);
  }
  json.push('"');
}

void Transcript::add(Bytes role, Bytes content, Bytes thought) {
  Message message = {json.size, classifyRole(role)};
  write(",{\"role\":");
  writeString(role);
  write(",\"content\":");
  writeString(content);
  // Templates differ in where they look for it.
  static constexpr const char *kKeys[] = {
      ",\"reasoning_content\":", ",\"reasoning\":", ",\"thinking\":"};
  for (const char *key : kKeys) {
    if (thought.size == 0)
      break;
    write(key);
    writeString(thought);
  }
  write("}");
  messages.push(message);
  if (json.arena->problem) {
    json.size = message.start;
    messages.size -=
        messages.size > 0 && messages.end()[-1].start == message.start;
  }
}

qfuse_status Transcript::replace(Bytes list) {
  Machine machine(tables, list.size, {});
  Value given = machine.readMessages(list);
  Vector<uint8_t> text(machine.arena);
  Vector<Message> starts(machine.arena);
  for (int64_t index = 0; index < given.size; ++index) {
    Value role =
        machine.getItem(given.items[index], machine.makeString("role"));
    if (!role.is(Kind::String) || role.size == 0)
      machine.fail("a message has no role");
    Vector<uint8_t> spelling(machine.arena);
    machine.encode(role, spelling);
    starts.push({text.size, classifyRole(Bytes::of(spelling))});
    Vector<Char> chars(machine.arena);
    chars.push(',');
    machine.printJson(given.items[index], {}, chars);
    machine.encode(machine.makeString(chars), text);
  }
  if (qfuse_status status = report(machine))
    return status;
  if (!json.reserve(text.size) || !messages.reserve(starts.size))
    return report(*json.arena);
  json.size = messages.size = 0;
  json.append(text.data, text.size);
  messages.append(starts.data, starts.size);
  return QFUSE_OK;
}

void Transcript::takeBack() {
  if (messages.size > 0)
    json.size = messages[--messages.size].start;
}

int64_t Transcript::countTurns() const {
  int64_t count = 0;
  for (Message message : messages)
    count += message.role == ChatTables::kUser;
  return count;
}

/// The place of its first message.
int64_t Transcript::findTurn(int64_t number) const {
  int64_t index = 0;
  while (index < messages.size &&
         (messages[index].role != ChatTables::kUser || number-- > 0))
    ++index;
  return index;
}

void Transcript::dropTurns(int64_t count) {
  int64_t first = findTurn(0), end = findTurn(count);
  int64_t from = locate(first), to = locate(end);
  json.erase(from, to);
  messages.erase(first, end);
  for (int64_t index = first; index < messages.size; ++index)
    messages[index].start -= to - from;
}

/// Makes a message's content one string, or with `isTyped` one typed part.
static void adaptContent(Machine &machine, Value message, bool isTyped) {
  auto get = [&](Value object, const char *key) {
    return machine.getItem(object, machine.makeString(key));
  };
  Value *content = machine.find(message, machine.makeString("content"));
  if (content && content->is(Kind::List)) {
    Vector<Char> joined(machine.arena);
    for (int64_t at = 0; at < content->size; ++at) {
      Value part = content->items[at];
      if (!get(part, "type").isAmong("text") ||
          !get(part, "text").is(Kind::String))
        machine.fail(
            "a chat takes only parts of the type 'text', and no images");
      machine.print(get(part, "text"), joined);
    }
    *content = machine.makeString(joined);
  }
  if (!content || !isTyped)
    return;
  Value parts =
      machine.parseJson(Bytes::of(R"([{"type":"text","text":0}])"), 0);
  if (machine.arena.problem)
    return;
  parts.items[0].items[3] = *content;
  *content = parts;
}

qfuse_status Transcript::encode(int64_t skipped, Bytes variables,
                                bool startsAnswer,
                                Vector<int32_t> &tokens) const {
  const ChatTables &chat = tables.root.chat;
  if (messages.size == 0)
    return fail(QFUSE_INVALID_ARGUMENT, "the chat has no message to answer");
  if (messages[0].role & chat.lostRoles & ChatTables::kSystem ||
      messages.end()[-1].role & chat.lostRoles & ChatTables::kUser)
    return fail(QFUSE_TEMPLATE_ERROR, "the chat template leaves the ",
                chat.lostRoles & ChatTables::kUser ? "user" : "system",
                "'s message out of the prompt");
  Machine machine(tables, json.size + variables.size, runtime::getLocalTime());
  Vector<Value> kept(machine.arena);
  int64_t first = findTurn(0), end = findTurn(skipped);
  for (int64_t index = 0; index < messages.size; ++index) {
    if (index >= first && index < end)
      continue;
    Value message = machine.parseJson(
        Bytes::of(json).slice(locate(index) + 1, locate(index + 1)), kForeign);
    adaptContent(machine, message, messages[index].role & chat.typedRoles);
    kept.push(message);
  }
  machine.render(Values::collect(kept), machine.readVariables(variables),
                 startsAnswer);
  if (qfuse_status status = report(machine))
    return status;
  Tokenizer tokenizer(tables, machine.text.size);
  tokenizer.encodePrompt(Bytes::of(machine.text), machine.isForeign.data);
  tokens.size = 0;
  tokens.append(tokenizer.tokens.data, tokenizer.tokens.size);
  if (qfuse_status status = report(tokenizer))
    return status;
  return report(*tokens.arena);
}

} // namespace qfuse::text
