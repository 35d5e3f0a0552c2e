//===- Probe.cpp - What a chat must know of its template ------------------===//
//
// A template does not declare how it takes messages, or what ends an answer. So
// this renders a few short conversations, and looks.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Text/Machine.h"
#include "qfuse/Runtime/Text/Tokenizer.h"
#include "qfuse/Text/Template.h"

namespace qfuse::text {

/// The tags around a model's thought. The first whose end the template or the
/// vocabulary has is taken.
static constexpr std::pair<StringRef, StringRef> kThoughtTags[] = {
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},
    {"<seed:think>", "</seed:think>"},
    {"<|channel>thought", "<channel|>"},
    {"<|START_THINKING|>", "<|END_THINKING|>"}};

static std::string getMarker(size_t index) {
  return formatv("Probe{0}q", index);
}

/// Nothing if the template fails. `roles` has a letter for each message.
static std::optional<std::string> renderProbe(const Tables &tables,
                                              StringRef roles, uint32_t typed,
                                              bool startsAnswer) {
  Json messages = Json::array();
  for (auto [index, letter] : llvm::enumerate(roles)) {
    static constexpr const char *kNames[] = {"system", "user", "assistant"};
    size_t role = StringRef("sua").find(letter);
    Json content = getMarker(index);
    if (typed >> role & 1)
      content = Json::array({{{"type", "text"}, {"text", content}}});
    messages.push_back({{"role", kNames[role]}, {"content", content}});
  }
  std::string json = messages.dump();
  Machine machine(tables, 0, {2026, 1, 4, 1});
  machine.render(machine.readMessages(toBytes(json)), {}, startsAnswer);
  StringRef prompt = toText(Bytes::of(machine.text));
  // A template that expects strings prints a list as Python does.
  if (machine.arena.problem || prompt.contains("'type': 'text'"))
    return std::nullopt;
  return prompt.str();
}

/// The fewest roles that need typed parts for the prompts to show the most.
static void chooseTypedRoles(const Tables &tables, ChatTables &chat) {
  int best = 0;
  for (uint32_t typed : {0, 1, 2, 4, 3, 5, 6, 7}) {
    int shown = 0;
    uint32_t lost = 0;
    for (StringRef roles : {"u", "su", "uau"}) {
      std::optional<std::string> prompt =
          renderProbe(tables, roles, typed, true);
      for (size_t index = 0; prompt && index < roles.size(); ++index) {
        bool isShown = StringRef(*prompt).contains(getMarker(index));
        shown += isShown;
        if (!isShown && (roles[index] == 's' || index + 1 == roles.size()))
          lost |= roles[index] == 's' ? ChatTables::kSystem : ChatTables::kUser;
      }
    }
    if (shown > best || typed == 0) {
      best = shown;
      chat.typedRoles = typed;
      chat.lostRoles = lost;
    }
    if (best == 6)
      return;
  }
}

static std::vector<int32_t> tokenizeOwn(const Tables &tables, StringRef text) {
  Tokenizer tokenizer(tables, std::ssize(text));
  std::vector<uint8_t> isForeign(text.size() + 1);
  tokenizer.encodePrompt(toBytes(text), isForeign.data());
  return {tokenizer.tokens.begin(), tokenizer.tokens.end()};
}

/// What follows an answer, or else leads to the next question: a control token,
/// or a text that it adds to `stops`.
static std::optional<int32_t> findEndOfTurn(const Tables &tables,
                                            std::vector<std::string> &stops) {
  for (StringRef roles : {"ua", "uau"}) {
    std::string prompt =
        renderProbe(tables, roles, tables.root.chat.typedRoles, false)
            .value_or("");
    StringRef after =
        StringRef(prompt).split(getMarker(1)).second.split(getMarker(2)).first;
    StringRef end = after.trim();
    if (end.empty())
      continue;
    std::vector<int32_t> tokens = tokenizeOwn(tables, end);
    auto isControl = [&](int32_t token) {
      return tables.view(tables.root.tokenizer.flags)[token] & kControl;
    };
    if (!tokens.empty() && isControl(tokens.front()))
      return tokens.front();
    if (auto control = llvm::find_if(tokens, isControl);
        control != tokens.end())
      end = end.split(toText(tables.read(
                          tables.view(tables.root.tokenizer.texts)[*control])))
                .first;
    if (end.starts_with("<") && end.contains('>'))
      stops.push_back(end.take_front(end.find('>') + 1).str());
    else
      stops.push_back(
          (after.take_until([](char c) { return !llvm::isSpace(c); }) +
           end.split('\n').first.rtrim())
              .str());
    break;
  }
  return std::nullopt;
}

std::optional<int32_t> probeTemplate(TableWriter &writer, StringRef source,
                                     std::vector<std::string> stopStrings) {
  ChatTables &chat = writer.root.chat;
  chooseTypedRoles(writer.read(), chat);
  std::optional<int32_t> end = findEndOfTurn(writer.read(), stopStrings);
  for (auto [start, close] : kThoughtTags) {
    if (!source.contains(close) &&
        tokenizeOwn(writer.read(), close).size() != 1)
      continue;
    chat.thoughtStart = writer.addString(start);
    chat.thoughtEnd = writer.addString(close);
    break;
  }
  std::vector<Text> texts;
  texts.reserve(stopStrings.size());
  for (const std::string &stop : stopStrings)
    texts.push_back(writer.addString(stop));
  chat.stopStrings = writer.add(texts);
  return end;
}

} // namespace qfuse::text
