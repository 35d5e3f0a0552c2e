//===- StopTokens.cpp - The tokens that end a model's answer --------------===//

#include "qfuse/Checkpoint/StopTokens.h"

#include "qfuse/Checkpoint/Keys.h"
#include "qfuse/Support/Files.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using namespace qfuse;
namespace fs = llvm::sys::fs;

using Tokens = llvm::SetVector<int32_t, std::vector<int32_t>>;

/// An object has its stop tokens even without a tokenizer, so no template is
/// run for them. These spellings are looked for in its source.
static constexpr StringRef kEndsOfTurns[] = {
    "<|im_end|>",      "<|eot_id|>",
    "<|eom_id|>",      "<|end|>",
    "<|end_of_turn|>", "<end_of_turn>",
    "<|EOT|>",         "<\uFF5Cend\u2581of\u2581sentence\uFF5C>"};

/// `eos_token_id` is one id or a list. A multimodal config has it twice.
static void addIds(Keys config, Tokens &tokens) {
  StringRef key = "eos_token_id";
  if (const Json *found = config.peek(key); found && found->is_array())
    for (int64_t token : config.integers(key, 0, INT32_MAX))
      tokens.insert(int32_t(token));
  else if (found && *found != -1)
    tokens.insert(int32_t(config.integer(key, 0, INT32_MAX)));
  for (StringRef inner : {"text_config", "llm_config"})
    if (config.has(inner))
      addIds(config.object(inner), tokens);
}

static Error addIds(const Document &document, Tokens &tokens) {
  KeyLedger ledger(document.path);
  addIds(Keys(ledger, document.root), tokens);
  return ledger.takeError();
}

/// Null unless `parent` is an object that has it.
static const SortedJson &get(const SortedJson &parent, StringRef key) {
  static const SortedJson kNull;
  auto found = parent.find(key.str());
  return found == parent.end() ? kNull : *found;
}

/// A token is given as its text, or as an object with that as its `content`.
static std::string getText(const SortedJson &token) {
  const SortedJson &text = token.is_object() ? get(token, "content") : token;
  return text.is_string() ? text.get<std::string>() : "";
}

namespace {

/// A tokenizer's files, each read when it is first needed. Compiling does not
/// depend on them, so a broken one only warns.
class Tokenizer {
public:
  Tokenizer(StringRef folder, Log &log) : folder(folder), log(log) {}

  /// The spellings of the stop tokens.
  SmallVector<std::string> findEnds(const Json &model);
  std::optional<int32_t> findId(StringRef text);

private:
  std::string readText(StringRef name);
  const SortedJson &read(StringRef name);

  std::string folder;
  Log &log;
  llvm::StringMap<SortedJson> files;
};

} // namespace

std::string Tokenizer::readText(StringRef name) {
  std::string path = (folder + "/" + name).str();
  if (!fs::exists(path))
    return "";
  Expected<std::string> text = readFile(path);
  if (text)
    return std::move(*text);
  log.warning(toString(text.takeError()) + "; stop tokens may be missing");
  return "";
}

const SortedJson &Tokenizer::read(StringRef name) {
  auto [file, isNew] = files.try_emplace(name);
  if (std::string text = isNew ? readText(name) : ""; !text.empty())
    if (Error error =
            parseSortedJson(text, folder + "/" + name).moveInto(file->second))
      log.warning(toString(std::move(error)) + "; stop tokens may be missing");
  return file->second;
}

SmallVector<std::string> Tokenizer::findEnds(const Json &model) {
  const SortedJson &settings = read("tokenizer_config.json");
  std::string own = getText(get(settings, "eos_token"));
  if (own.empty())
    own = getText(get(read("special_tokens_map.json"), "eos_token"));
  SmallVector<std::string> ends(own.empty() ? 0 : 1, own);

  std::string templates = readText("chat_template.jinja") +
                          get(settings, "chat_template").dump() +
                          read("chat_template.json").dump();
  // InternVL's config names a template that lies in its Python code.
  if (Json name = model.value("template", Json()); name.is_string())
    templates += name == "phi3-chat" ? "<|end|>" : "<|im_end|>";
  for (StringRef end : kEndsOfTurns)
    if (StringRef(templates).contains(end))
      ends.push_back(end.str());
  return ends;
}

std::optional<int32_t> Tokenizer::findId(StringRef text) {
  auto asId = [](const SortedJson &id) {
    return id.is_number_unsigned() && id <= INT32_MAX
               ? std::optional(id.get<int32_t>())
               : std::nullopt;
  };
  // The small files come first, since tokenizer.json has megabytes.
  for (const auto &entry :
       get(read("tokenizer_config.json"), "added_tokens_decoder").items())
    if (int32_t id = 0; getText(entry.value()) == text &&
                        llvm::to_integer(entry.key(), id, 10) && id >= 0)
      return id;
  if (std::optional<int32_t> id = asId(get(read("added_tokens.json"), text)))
    return id;

  const SortedJson &whole = read("tokenizer.json");
  for (const SortedJson &token : get(whole, "added_tokens"))
    if (getText(token) == text)
      return asId(get(token, "id"));
  return asId(get(whole.is_null() ? read("vocab.json")
                                  : get(get(whole, "model"), "vocab"),
                  text));
}

std::vector<int32_t> qfuse::findStopTokens(const SortedJson &metadata) {
  Tokens tokens;
  for (StringRef kind : {"eos", "eot", "eom"})
    if (const SortedJson &id =
            get(metadata, ("tokenizer.ggml." + kind + "_token_id").str());
        id.is_number_integer() && id >= 0 && id <= INT32_MAX)
      tokens.insert(id.get<int32_t>());
  std::string chat = getText(get(metadata, "tokenizer.chat_template"));
  const SortedJson &words = get(metadata, "tokenizer.ggml.tokens");
  for (StringRef end : kEndsOfTurns)
    if (auto word = llvm::find(words, SortedJson(end.str()));
        word != words.end() && StringRef(chat).contains(end))
      tokens.insert(int32_t(word - words.begin()));
  return tokens.takeVector();
}

Expected<std::vector<int32_t>>
qfuse::readStopTokens(const Document &model, ArrayRef<std::string> folders,
                      Log &log) {
  Tokens tokens;
  for (const std::string &folder : folders) {
    if (std::string file = folder + "/generation_config.json";
        fs::exists(file)) {
      QFUSE_ASSIGN(Document generation, Document::load(file));
      QFUSE_TRY(addIds(generation, tokens));
    }
  }
  QFUSE_TRY(addIds(model, tokens));
  for (const std::string &folder : folders) {
    Tokenizer tokenizer(folder, log);
    for (const std::string &end : tokenizer.findEnds(model.root))
      if (std::optional<int32_t> id = tokenizer.findId(end))
        tokens.insert(*id);
  }
  return tokens.takeVector();
}
