//===- Text.cpp - Finding a checkpoint's text, and compiling it -----------===//

#include "qfuse/Text/Text.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Runtime/Text/Tokenizer.h"
#include "qfuse/Support/Files.h"
#include "qfuse/Text/Generation.h"
#include "qfuse/Text/Template.h"

#include <set>

namespace qfuse::text {

namespace {
/// Reads the parts of a folder or of a GGUF file.
class Reader {
public:
  explicit Reader(const Origin &origin);
  bool hasTokenizer() const;
  /// These two come first. They fill in `named` and the templates.
  Error readSettings();
  Expected<TokenizerSource> readTokenizer();
  Expected<Generation> readGeneration() const;

  Json named = Json::object();
  std::string chatTemplate, toolTemplate;
  StringRef templateFile = "'chat_template'";

private:
  bool has(StringRef name) const {
    return !folder.empty() && llvm::sys::fs::exists(folder + "/" + name);
  }
  Expected<std::string> read(StringRef name) const {
    std::string path = (folder + "/" + name).str();
    QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
    if (!name.ends_with(".jinja")) // A template may start like a web page.
      QFUSE_TRY(refuseForeignFile(*file));
    return readFile(path);
  }
  /// An empty object if there is no such file.
  Expected<Json> load(StringRef name) const;
  Error readTemplates();
  Json selectKeys(StringRef prefix) const;
  Error addListedTokens(TokenizerSource &source, Keys keys) const;

  const SortedJson *metadata;
  std::string folder;
  Json settings = Json::object();
};
} // namespace

Reader::Reader(const Origin &origin) : metadata(origin.metadata) {
  for (const std::string &candidate : origin.folders)
    if (folder = candidate; hasTokenizer())
      return;
  folder = origin.folders.empty() ? "" : origin.folders.front();
}

bool Reader::hasTokenizer() const {
  return metadata ? metadata->contains("tokenizer.ggml.tokens")
                  : has("tokenizer.json") || has("tokenizer.model") ||
                        has("vocab.json");
}

Expected<Json> Reader::load(StringRef name) const {
  if (!has(name))
    return Json::object();
  QFUSE_ASSIGN(Document document, Document::load((folder + "/" + name).str()));
  return std::move(document.root);
}

Json Reader::selectKeys(StringRef prefix) const {
  Json selected = Json::object();
  for (const auto &[key, value] : metadata->items())
    if (StringRef name = key; name.consume_front(prefix))
      selected[name.str()] = value;
  return selected;
}

Error Reader::readSettings() {
  if (metadata) {
    settings = selectKeys("tokenizer.ggml.");
    const Json &tokens = settings["tokens"];
    for (auto [name, own] : {std::pair("bos_token", "bos_token_id"),
                             {"eos_token", "eos_token_id"},
                             {"pad_token", "padding_token_id"},
                             {"unk_token", "unknown_token_id"}})
      if (auto id = settings.find(own);
          id != settings.end() && id->is_number_integer() &&
          tokens.is_array() && id->get<size_t>() < tokens.size() &&
          tokens[id->get<size_t>()].is_string())
        named[name] = tokens[id->get<size_t>()];
    for (auto [key, source] :
         {std::pair("tokenizer.chat_template", &chatTemplate),
          {"tokenizer.chat_template.tool_use", &toolTemplate}})
      if (SortedJson own = metadata->value(key, SortedJson()); own.is_string())
        *source = own;
    return Error::success();
  }
  for (StringRef name : {"special_tokens_map.json", "tokenizer_config.json",
                         "chat_template.json"}) {
    QFUSE_ASSIGN(Json more, load(name));
    settings.update(more);
  }
  for (const auto &[key, value] : settings.items())
    if (Json text = value.is_object() ? value.value("content", Json()) : value;
        key.ends_with("_token") && text.is_string())
      named[key] = text;
  return readTemplates();
}

/// Some checkpoints have a second template, for calls with tools.
Error Reader::readTemplates() {
  llvm::StringMap<std::string> sources;
  KeyLedger ledger("tokenizer_config.json");
  Keys keys(ledger, settings);
  if (const Json *own = keys.peek("chat_template"); !own || !own->is_array())
    sources["default"] = keys.string("chat_template", "");
  else
    for (Keys entry : keys.objects("chat_template"))
      sources[entry.string("name")] = entry.string("template");
  for (auto [name, file] :
       {std::pair("default", "chat_template.jinja"),
        {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    if (!has(file))
      continue;
    templateFile = name == StringRef("default") ? file : templateFile;
    QFUSE_ASSIGN(sources[name], read(file));
    sources[name].erase(0, sources[name].starts_with("\uFEFF") ? 3 : 0);
  }
  chatTemplate = sources["default"];
  toolTemplate = sources["tool_use"];
  return ledger.takeError();
}

/// For the files that do not hold their added tokens themselves.
Error Reader::addListedTokens(TokenizerSource &source, Keys keys) const {
  std::map<int32_t, AddedToken> listed;
  QFUSE_ASSIGN(Json older, load("added_tokens.json"));
  for (const auto &[content, id] : older.items())
    if (id.is_number_unsigned() && id < kMaxVocabulary)
      listed[id] = {id, content, /*isSpecial=*/true};
  keys.forEachEntry("added_tokens_decoder", [&](StringRef key, Keys entry) {
    int32_t id = 0;
    if (key.getAsInteger(10, id) || id < 0 || id >= kMaxVocabulary)
      return entry.reject(key, "is no token's id");
    Keys own = entry.object(key);
    listed[id] = readAddedToken(own);
    listed[id].id = id;
    listed[id].flags &= ~kNormalized;
  });
  llvm::erase_if(source.added, [&](const AddedToken &token) {
    return listed.contains(token.id);
  });
  llvm::append_range(source.added, llvm::make_second_range(listed));
  return Error::success();
}

Expected<TokenizerSource> Reader::readTokenizer() {
  if (!hasTokenizer())
    return fail(
        "the checkpoint had no tokenizer when these weights were packed");
  if (!metadata && has("tokenizer.json")) {
    QFUSE_ASSIGN(std::string text, read("tokenizer.json"));
    return readTokenizerJson(text);
  }
  KeyLedger ledger(metadata ? "the GGUF file" : "tokenizer_config.json");
  Keys keys(ledger, settings, metadata ? "tokenizer.ggml" : "");
  auto readSource = [&]() -> Expected<TokenizerSource> {
    if (metadata)
      return readGgufVocabulary(keys);
    QFUSE_ASSIGN(
        std::string bytes,
        read(has("tokenizer.model") ? "tokenizer.model" : "vocab.json"));
    if (has("tokenizer.model"))
      return readSentencePiece(bytes, keys);
    if (!keys.string("tokenizer_class", "").starts_with("Qwen2Tokenizer"))
      return fail("tokenizer.json is missing; transformers' save_pretrained "
                  "writes one");
    QFUSE_ASSIGN(std::string merges, read("merges.txt"));
    return readQwenFiles(bytes, merges);
  };
  TokenizerSource source;
  std::string problem = toString(readSource().moveInto(source));
  if (problem.empty() && !metadata)
    QFUSE_TRY(addListedTokens(source, keys));
  QFUSE_TRY(ledger.takeError());
  if (!problem.empty())
    return fail("{0}", problem);
  return source;
}

Expected<Generation> Reader::readGeneration() const {
  if (metadata)
    return Generation::readGguf(selectKeys("general.sampling."));
  QFUSE_ASSIGN(Json config, load("generation_config.json"));
  return Generation::read(config, "generation_config.json");
}

static Error addTokenizer(TableWriter &writer, Reader &reader) {
  QFUSE_TRY(reader.readSettings());
  QFUSE_ASSIGN(TokenizerSource source, reader.readTokenizer());
  return compileTokenizer(writer, std::move(source), reader.named,
                          reader.chatTemplate + reader.toolTemplate);
}

std::string compileText(const Origin &origin, ArrayRef<int32_t> stopTokens,
                        int64_t vocabulary, Log &log) {
  TableWriter writer;
  Reader reader(origin);
  // The weights may go to another machine, so they name no folder of this one.
  auto explain = [&](Error error, StringRef consequence) {
    std::string reason = toString(std::move(error));
    for (const std::string &folder : origin.folders)
      replaceAll(reason, folder + "/", "");
    if (!consequence.empty())
      log.warning(origin.path + ": " + consequence + ": " + reason);
    return reason;
  };
  Generation generation;
  if (Error error = reader.readGeneration().moveInto(generation))
    explain(std::move(error),
            "the object's own sampler will be greedy by default");
  std::set<int32_t> stops(stopTokens.begin(), stopTokens.end());

  Json variables = {{"tools", nullptr}, {"documents", nullptr}};
  if (Error error = addTokenizer(writer, reader)) {
    writer = {};
    writer.root.tokenizer.problem = writer.addString(explain(
        std::move(error),
        reader.hasTokenizer() ? "the object will have no tokenizer" : ""));
  } else if (reader.chatTemplate.empty()) {
    if (origin.expectsChat)
      log.note(
          origin.path +
          " has no chat template, so the object can tokenize, but not chat");
    writer.root.chatTemplate.problem =
        writer.addString("the checkpoint has no chat template");
  } else if (variables.update(reader.named);
             Error error = compileTemplate(writer, reader.chatTemplate,
                                           reader.toolTemplate, variables)) {
    writer.root.chatTemplate.problem =
        writer.addString("the chat template: " +
                         explain(fail("{0}: {1}", reader.templateFile,
                                      toString(std::move(error))),
                                 "the object will have no chat template"));
  } else if (std::optional<int32_t> end = probeTemplate(
                 writer, reader.chatTemplate, generation.stopStrings)) {
    stops.insert(*end);
  }
  writer.root.sampling =
      generation.write(writer, {stops.begin(), stops.end()}, vocabulary);
  return std::move(writer).finish();
}

Expected<Tokenized> tokenizeFile(const Origin &origin, StringRef file) {
  QFUSE_ASSIGN(std::string bytes, readFile(file));
  StringRef text = bytes;
  text.consume_front("\uFEFF");
  if (int64_t place = findInvalidByte(toBytes(bytes));
      place >= 0 || text.contains('\0'))
    return fail("{0}: not UTF-8 text, at byte {1}", file,
                place >= 0 ? place : int64_t(bytes.find('\0')));
  if (text.size() > kMaxTextBytes)
    return fail("{0}: over 256 MiB of text", file);
  TableWriter writer;
  Reader reader(origin);
  if (!reader.hasTokenizer())
    return fail("{0}: it has no tokenizer, so {1} cannot be read", origin.path,
                file);
  if (Error error = addTokenizer(writer, reader))
    return fail("{0}: {1}", origin.path, toString(std::move(error)));
  // The same text gives the same tokens, whichever system saved it.
  std::string lines = text.str();
  replaceAll(lines, "\r\n", "\n");
  Tables tables = writer.read();
  Tokenizer tokenizer(tables, std::ssize(lines));
  tokenizer.encodePlain(toBytes(lines));
  if (tokenizer.arena.problem)
    return fail("{0}: the tokenizer refuses it: {1}", file,
                tokenizer.arena.problem);
  Tokenized result = {{}, {tokenizer.tokens.begin(), tokenizer.tokens.end()}};
  View<int32_t> before = tables.view(tables.root.tokenizer.before);
  for (uint32_t index = 0; index < before.count; ++index)
    result.before.push_back(before[index]);
  return result;
}

} // namespace qfuse::text
