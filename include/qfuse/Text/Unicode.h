//===- Unicode.h - Sets and maps of characters ----------------------------===//
//
// scripts/unicode.py says what Unicode.json holds, and where that comes from.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TEXT_UNICODE_H
#define QFUSE_TEXT_UNICODE_H

#include "qfuse/ABI/TextTables.h"
#include "qfuse/Support/Error.h"

#include <optional>
#include <vector>

namespace qfuse::text {

constexpr uint32_t kCodeCount = 0x110000;

struct CodeSet {
  static CodeSet of(uint32_t first, uint32_t last) { return {{{first, last}}}; }
  /// A general category such as "L" or "Lu", or another list of Unicode.json.
  static std::optional<CodeSet> find(StringRef name);

  CodeSet operator~() const;
  CodeSet operator|(const CodeSet &other) const;
  CodeSet operator&(const CodeSet &other) const { return ~(~*this | ~other); }
  bool contains(uint32_t code) const;

  /// They rise, and have gaps between them.
  std::vector<Range> ranges;
};

using CodeMap = std::vector<std::pair<uint32_t, std::vector<uint32_t>>>;
CodeMap getCodeMap(StringRef name);

/// Keys and their replacements. Of equal keys, the first counts.
using Replacements = std::vector<std::pair<std::string, std::string>>;
/// Those of each of these maps in turn.
Replacements getReplacements(ArrayRef<StringRef> names);

std::string toUtf8(ArrayRef<uint32_t> codes);
/// Empty if the text is not UTF-8.
std::vector<uint32_t> toCodes(StringRef text);

} // namespace qfuse::text

#endif // QFUSE_TEXT_UNICODE_H
