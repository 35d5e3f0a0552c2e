//===- Names.h - Names of layers, alone and in runs -----------------------===//

#ifndef QFUSE_SUPPORT_NAMES_H
#define QFUSE_SUPPORT_NAMES_H

#include "qfuse/Support/Error.h"

#include <optional>
#include <vector>

namespace qfuse {

/// One name, or several that differ in one number:
///
///     experts.{0..4,6..287}.up_proj
///
/// A brace or backslash that belongs to the name has a backslash before it.
struct NameTemplate {
  std::string prefix;
  /// Ascending. Empty for a single name, which is all in `prefix`.
  std::vector<int64_t> numbers;
  std::string suffix;

  static NameTemplate single(StringRef name) { return {name.str(), {}, {}}; }
  static std::optional<NameTemplate> parse(StringRef text);

  /// The stack of one that an expert's name (`experts.7.w`, `w[7]`) stands
  /// for; any other name stays single.
  static NameTemplate ofExpert(StringRef name);

  bool isStack() const { return !numbers.empty(); }
  size_t size() const { return isStack() ? numbers.size() : 1; }
  std::string operator[](size_t member) const;

  /// The members at these positions.
  NameTemplate select(ArrayRef<size_t> members) const;

  std::string str() const;
};

/// Refuses a name that is too long, or that C would cut short.
Error checkName(StringRef name, StringRef file);

/// The tensor's module for `P[e]`, which is `P`; any other name itself.
StringRef withoutMemberIndex(StringRef name);

/// Orders `layers.2` before `layers.10`.
inline bool naturalLess(StringRef left, StringRef right) {
  return left.compare_numeric(right) < 0;
}

struct FoldedName {
  std::string text;
  size_t count;
};

/// Covers `names` exactly with few lines, such as `layers.{0..23}.up_proj`.
/// Every number in a name may fold, so this is for reading, not for parsing.
std::vector<FoldedName> foldNames(ArrayRef<std::string> names);

/// The first few folded names on one line, for a diagnostic.
std::string summarizeNames(ArrayRef<std::string> names);

} // namespace qfuse

#endif // QFUSE_SUPPORT_NAMES_H
