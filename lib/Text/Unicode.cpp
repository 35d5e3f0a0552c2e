//===- Unicode.cpp - Sets and maps of characters --------------------------===//

#include "qfuse/Text/Unicode.h"

#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Support/Embedded.h"
#include "qfuse/Text/Source.h"

namespace qfuse::text {

static const SortedJson &getLists() {
  static const SortedJson kLists =
      SortedJson::parse(getUnicodeFile("Unicode.json"));
  return kLists;
}

std::optional<CodeSet> CodeSet::find(StringRef name) {
  static constexpr StringRef kOthers[] = {"about",    "canonical", "compatible",
                                          "composed", "combining", "lower",
                                          "upper",    "title"};
  std::optional<CodeSet> set;
  if (name == "C") // It includes what is not assigned.
    return ~(*find("L") | *find("M") | *find("N") | *find("P") | *find("S") |
             *find("Z"));
  for (const auto &[key, lengths] : getLists().items()) {
    bool isWithin = name.size() == 1 && key.size() == 2 && key[0] == name[0];
    if ((!isWithin && key != name) || llvm::is_contained(kOthers, name))
      continue;
    CodeSet own;
    for (uint32_t index = 0, end = 0; index < lengths.size(); index += 2) {
      uint32_t first = end + lengths[index].get<uint32_t>();
      end = first + lengths[index + 1].get<uint32_t>();
      own.ranges.push_back({first, end - 1});
    }
    set = set.value_or(CodeSet()) | own;
  }
  return set;
}

CodeSet CodeSet::operator~() const {
  CodeSet gaps;
  uint32_t next = 0;
  for (Range range : ranges) {
    if (next < range.first)
      gaps.ranges.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next < kCodeCount)
    gaps.ranges.push_back({next, kCodeCount - 1});
  return gaps;
}

CodeSet CodeSet::operator|(const CodeSet &other) const {
  std::vector<Range> all;
  std::ranges::merge(ranges, other.ranges, std::back_inserter(all), {},
                     &Range::first, &Range::first);
  CodeSet joined;
  for (Range range : all) {
    if (joined.ranges.empty() || joined.ranges.back().last + 1 < range.first)
      joined.ranges.push_back(range);
    joined.ranges.back().last = std::max(joined.ranges.back().last, range.last);
  }
  return joined;
}

bool CodeSet::contains(uint32_t code) const {
  auto found = std::ranges::lower_bound(ranges, code, {}, &Range::last);
  return found != ranges.end() && found->first <= code;
}

CodeMap getCodeMap(StringRef name) {
  std::vector<uint32_t> numbers = getLists()[name.str()];
  CodeMap map;
  uint32_t key = 0;
  for (ArrayRef rest(numbers); !rest.empty();
       rest = rest.drop_front(2 + rest[1]))
    map.emplace_back(key += rest[0], rest.slice(2, rest[1]));
  return map;
}

Replacements getReplacements(ArrayRef<StringRef> names) {
  Replacements replacements;
  for (StringRef name : names)
    for (const auto &[key, value] : getCodeMap(name))
      replacements.emplace_back(toUtf8(key), toUtf8(value));
  return replacements;
}

std::string toUtf8(ArrayRef<uint32_t> codes) {
  Arena arena;
  Vector<uint8_t> bytes(arena);
  for (uint32_t code : codes)
    appendCharacter(bytes, code);
  return toText(Bytes::of(bytes)).str();
}

std::vector<uint32_t> toCodes(StringRef text) {
  std::vector<uint32_t> codes;
  if (findInvalidByte(toBytes(text)) < 0)
    for (int64_t at = 0; at < std::ssize(text);)
      codes.push_back(readCharacter(toBytes(text), at));
  return codes;
}

} // namespace qfuse::text
