//===- Json.cpp - JSON documents, as people save them ---------------------===//

#include "qfuse/Checkpoint/Json.h"

#include "qfuse/Support/Limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace qfuse;

namespace {

/// Finds what the DOM parser would throw for, or accept silently: bad syntax,
/// deep nesting and repeated keys.
struct Checker : nlohmann::json_sax<SortedJson> {
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t &) override { return true; }
  bool string(string_t &) override { return true; }
  bool binary(binary_t &) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t &name) override {
    return keys.back().insert(name).second ||
           stop(formatv("key '{0}' appears twice", name));
  }

  bool parse_error(size_t, const std::string &,
                   const SortedJson::exception &error) override {
    StringRef text = StringRef(error.what()).split("] ").second;
    text.consume_front("parse error ");
    return stop("not valid JSON " + text.take_front(300).str());
  }

  bool enter() {
    keys.emplace_back();
    return keys.size() <= kMaxJsonDepth ||
           stop(formatv("nested more than {0} deep", kMaxJsonDepth));
  }
  bool leave() {
    keys.pop_back();
    return true;
  }
  bool stop(std::string why) {
    problem = std::move(why);
    return false;
  }

  std::vector<llvm::StringSet<>> keys;
  std::string problem;
};

} // namespace

template <typename Dom>
static Expected<Dom> parseObject(StringRef text, const Twine &origin) {
  if (!llvm::json::isUTF8(text) || text.contains('\0'))
    return fail("{0}: not UTF-8 text", origin.str());
  Checker checker;
  if (!SortedJson::sax_parse(text.begin(), text.end(), &checker))
    return fail("{0}: {1}", origin.str(), checker.problem);
  Dom root = Dom::parse(text.begin(), text.end());
  if (!root.is_object())
    return fail("{0}: expected a JSON object, found {1}", origin.str(),
                root.type_name());
  return root;
}

/// Drops what surrounds pasted JSON, keeping each line at its number. No line
/// of JSON can start or end with a pipe or a backtick, so JSON is unchanged.
static std::string withoutPasteMarks(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  std::string result;
  bool started = false;
  for (StringRef line : llvm::split(text, '\n')) {
    if (line.ltrim().starts_with("|")) {
      line = line.trim("| \t\r");
      if (line.find_first_not_of("-:| ") == StringRef::npos)
        line = "";
    }
    if (line.ltrim().starts_with("```"))
      line = "";
    started = started || line.ltrim().find_first_of("{[\"") == 0;
    result += started ? line : "";
    result += '\n';
  }
  result.pop_back();
  return started ? result : text.str();
}

/// Python writes these words bare; no key that we read may hold them.
static void nullifyNonFinite(std::string &text) {
  bool inString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"')
      inString = !inString;
    else if (text[at] == '\\')
      ++at;
    else if (!inString)
      for (StringRef word : {"-Infinity", "Infinity", "NaN"})
        if (StringRef(text).substr(at).starts_with(word))
          text.replace(at, word.size(), "null");
  }
}

Expected<Document> Document::load(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return fail("{0}: {1}", path, buffer.getError().message());
  if ((*buffer)->getBufferSize() > kMaxJsonBytes)
    return fail("{0}: over {1:N} bytes, too large for a config", path,
                kMaxJsonBytes);
  std::string text = withoutPasteMarks((*buffer)->getBuffer());
  nullifyNonFinite(text);
  QFUSE_ASSIGN(Json root, parseObject<Json>(text, path));
  return Document{path.str(), std::move(root)};
}

Expected<SortedJson> qfuse::parseSortedJson(StringRef text,
                                            const Twine &origin) {
  return parseObject<SortedJson>(text, origin);
}

std::string qfuse::excerpt(const Json &value) {
  constexpr size_t kLength = 60;
  std::string text = value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kLength ? text : text.substr(0, kLength) + "...";
}
