//===- Companions.cpp - What goes along with quantized weights ------------===//

#include "qfuse/Commands/CheckpointFolder.h"

#include "qfuse/Checkpoint/Checkpoint.h"
#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Support/Names.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

using namespace qfuse;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

bool qfuse::isReadByLoaders(StringRef name) {
  static const llvm::Regex kNames(
      R"(^((tokenizer|generation|(video_pre|pre)?processor)_config|tokenizer|)"
      R"(tekken|special_tokens_map|added_tokens|chat_template|vocab|modules|)"
      R"(sentence_[a-z]+_config|config_sentence_transformers)\.json$|)"
      R"(^(merges|vocab)\.txt$|^chat_template\.jinja$|\.tiktoken$|)"
      R"(^(tokenizer|tiktoken|spiece|spm|sentencepiece(\.bpe)?)\.model(\.v[0-9]+)?$)");
  return kNames.match(name);
}

static bool isLicence(StringRef name) {
  static const llvm::Regex kNames(
      "^(model_)?licen[cs]e|^(notice|copying|use_policy)([.-]|$)",
      llvm::Regex::IgnoreCase);
  return kNames.match(name);
}

namespace {

class Companions {
public:
  Companions(StringRef folder, Log &log) : folder(folder), log(log) {}

  /// Adds the file, and what it names.
  Error add(const std::string &name);
  Error addFolder(StringRef name);

  FolderContents contents;

private:
  std::string locate(StringRef name) const {
    return (folder + "/" + name).str();
  }
  bool leadsOutside(StringRef name) const;
  Error addCode(const Json &classes);
  Error addImports(StringRef code);
  Error addModules(const Json &modules);

  StringRef folder;
  Log &log;
};

} // namespace

/// A stranger's link could make us copy any file of the user's into a folder
/// that is then published. In the Hub's cache, all files are links to "blobs".
bool Companions::leadsOutside(StringRef name) const {
  llvm::SmallString<128> home, file;
  if (fs::real_path(folder, home) || fs::real_path(locate(name), file))
    return true;
  auto [repository, revision] = StringRef(home).rsplit("/snapshots/");
  return !file.starts_with((home + "/").str()) &&
         (revision.empty() ||
          !file.starts_with((repository + "/blobs/").str()));
}

/// `auto_map` names each class, or each of a pair, as "MODULE.CLASS".
Error Companions::addCode(const Json &classes) {
  for (const Json &entry : classes)
    for (const Json &name : entry)
      if (const auto *text = name.get_ptr<const std::string *>())
        QFUSE_TRY(add((StringRef(*text).rsplit('.').first + ".py").str()));
  return Error::success();
}

Error Companions::addImports(StringRef code) {
  static const llvm::Regex kImport(
      R"(^[[:space:]]*from +\.( +import +)?([[:alnum:]_]+))");
  SmallVector<StringRef> groups;
  for (StringRef line : llvm::split(code, '\n'))
    if (kImport.match(line, &groups))
      QFUSE_TRY(add((groups[2] + ".py").str()));
  return Error::success();
}

/// sentence-transformers keeps its pooling and its dense layers in folders.
Error Companions::addModules(const Json &modules) {
  for (const Json &module : modules)
    if (auto name = module.find("path"); name != module.end() &&
                                         name->is_string() &&
                                         !name->get<std::string>().empty())
      QFUSE_TRY(addFolder(name->get<std::string>()));
  return Error::success();
}

Error Companions::addFolder(StringRef name) {
  if (!staysInFolder(name) || name.starts_with(".") ||
      !fs::is_directory(locate(name)))
    return Error::success();
  QFUSE_ASSIGN(std::vector<std::string> files, listFiles(locate(name), ""));
  for (StringRef file : files)
    QFUSE_TRY(add((name + "/" + path::filename(file)).str()));
  return Error::success();
}

Error Companions::add(const std::string &name) {
  if (contents.contains(name) || !staysInFolder(name) ||
      !fs::is_regular_file(locate(name)))
    return Error::success();
  if (leadsOutside(name)) {
    log.warning(
        locate(name) +
        ": not copied, since it is a link that leads out of its folder");
    return Error::success();
  }
  QFUSE_ASSIGN(contents[name], readFile(locate(name)));
  if (name.ends_with(".py"))
    return addImports(contents[name]);
  if (name == "modules.json")
    return addModules(
        Json::parse(contents[name], nullptr, /*allow_exceptions=*/false));
  if (!name.ends_with("config.json"))
    return Error::success();
  QFUSE_ASSIGN(Document config, Document::load(locate(name)));
  return addCode(config.root["auto_map"]);
}

Expected<FolderContents> qfuse::readCompanions(StringRef folder, Log &log) {
  Companions companions(folder, log);
  QFUSE_ASSIGN(std::vector<std::string> files, listFiles(folder, ""));
  for (StringRef file : files)
    if (StringRef name = path::filename(file);
        name == "config.json" || isReadByLoaders(name) || isLicence(name))
      QFUSE_TRY(companions.add(name.str()));
  QFUSE_TRY(companions.addFolder("additional_chat_templates"));

  std::vector<std::string> left;
  for (StringRef file : files)
    if (std::string name = path::filename(file).str();
        fs::is_regular_file(file) && !companions.contents.contains(name) &&
        !StringRef(name).contains(".safetensors"))
      left.push_back(name);
  if (!left.empty())
    log.note("not copying " + summarizeNames(left));
  return std::move(companions.contents);
}
