//===- Document.cpp - Configs, as people save them ------------------------===//

#include "qfuse/Checkpoint/Json.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Support/Limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cmath>

using namespace qfuse;
namespace fs = llvm::sys::fs;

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

/// Python writes these words bare. Each passes the parser as a string that
/// starts with a null character, which no config has.
static constexpr std::pair<StringRef, double> kNonFinite[] = {
    {"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};

static std::string quoteNonFinite(StringRef text) {
  std::string result;
  for (bool inString = false; !text.empty();) {
    for (StringRef word : llvm::make_first_range(kNonFinite))
      if (!inString && text.consume_front(word))
        result += (R"("\u0000)" + word + "\"").str();
    inString ^= text.starts_with("\"");
    StringRef next = text.take_front(text.starts_with("\\") ? 2 : 1);
    result += next;
    text = text.drop_front(next.size());
  }
  return result;
}

static void restoreNonFinite(Json &value) {
  if (value.is_structured())
    llvm::for_each(value, restoreNonFinite);
  for (auto [word, number] : kNonFinite)
    if (const auto *text = value.get_ptr<const std::string *>();
        text && text->starts_with('\0') && text->substr(1) == word)
      value = number;
}

static Error checkFile(StringRef path) {
  // Such as a shell's <(command), which can be read only once.
  if (fs::get_file_type(path) == fs::file_type::fifo_file)
    return Error::success();
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
  QFUSE_TRY(refuseForeignFile(*file));
  if (file->size > kMaxConfigBytes)
    return fail("{0}: over {1:N} bytes, too large for a config", path,
                kMaxConfigBytes);
  return Error::success();
}

Expected<Document> Document::load(StringRef path) {
  QFUSE_TRY(checkFile(path));
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return fail("{0}: {1}", path, buffer.getError().message());
  std::string text = quoteNonFinite(withoutPasteMarks((*buffer)->getBuffer()));
  QFUSE_ASSIGN(Json root, parseJson(text, path));
  restoreNonFinite(root);
  return Document{path.str(), std::move(root)};
}
