//===- Names.cpp - Names of layers, alone and in runs ---------------------===//

#include "qfuse/Support/Names.h"

#include "qfuse/Support/Limits.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace qfuse;

/// A number that prints back as `text`, so not "007".
static std::optional<int64_t> parseNumber(StringRef text) {
  uint32_t number = 0;
  if (text.getAsInteger(10, number) || (text.size() > 1 && text[0] == '0'))
    return std::nullopt;
  return number;
}

static std::string printRanges(ArrayRef<int64_t> numbers) {
  SmallVector<std::string> ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1)
      ++last;
    ranges.push_back(llvm::itostr(numbers[first]));
    if (last > first)
      ranges.back() += ".." + llvm::itostr(numbers[last]);
  }
  return "{" + llvm::join(ranges, ",") + "}";
}

static bool parseRanges(StringRef text, std::vector<int64_t> &numbers) {
  for (StringRef range : llvm::split(text, ',')) {
    auto [from, to] = range.split("..");
    std::optional<int64_t> first = parseNumber(from);
    std::optional<int64_t> last = range == from ? first : parseNumber(to);
    if (!first || !last || *last < *first || *last >= kMaxLayers ||
        (!numbers.empty() && *first <= numbers.back()))
      return false;
    llvm::append_range(numbers, llvm::seq_inclusive(*first, *last));
  }
  return true;
}

static std::string escape(StringRef text) {
  std::string escaped;
  for (char c : text) {
    if (StringRef("{}\\").contains(c))
      escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::optional<NameTemplate> NameTemplate::parse(StringRef text) {
  NameTemplate result;
  while (!text.empty()) {
    if (text.consume_front("{")) {
      if (result.isStack() || !text.contains('}') ||
          !parseRanges(text.split('}').first, result.numbers))
        return std::nullopt;
      text = text.split('}').second;
      continue;
    }
    if (text.consume_front("\\") && text.empty())
      return std::nullopt;
    (result.isStack() ? result.suffix : result.prefix) += text.front();
    text = text.drop_front();
  }
  return result;
}

NameTemplate NameTemplate::ofExpert(StringRef name) {
  for (StringRef marker : {"[", "experts."}) {
    size_t at = name.rfind(marker);
    if (at == StringRef::npos)
      continue;
    StringRef prefix = name.take_front(at + marker.size());
    StringRef rest = name.drop_front(prefix.size());
    StringRef digits = rest.take_while(llvm::isDigit);
    std::optional<int64_t> number = parseNumber(digits);
    if (number && *number < kMaxLayers)
      return {prefix.str(), {*number}, rest.drop_front(digits.size()).str()};
  }
  return single(name);
}

std::string NameTemplate::operator[](size_t member) const {
  return isStack() ? prefix + llvm::itostr(numbers[member]) + suffix : prefix;
}

NameTemplate NameTemplate::select(ArrayRef<size_t> members) const {
  NameTemplate result{prefix, {}, suffix};
  if (isStack())
    for (size_t member : members)
      result.numbers.push_back(numbers[member]);
  return result;
}

std::string NameTemplate::str() const {
  return escape(prefix) + (isStack() ? printRanges(numbers) : "") +
         escape(suffix);
}

Error qfuse::checkName(StringRef name, StringRef file) {
  if (std::ssize(name) > kMaxNameBytes)
    return fail("{0}: the name '{1}...' has over {2:N} bytes", file,
                name.take_front(60), kMaxNameBytes);
  if (name.contains('\0'))
    return fail("{0}: the name '{1}' holds a null character", file, name);
  return Error::success();
}

StringRef qfuse::withoutMemberIndex(StringRef name) {
  return name.ends_with("]") ? name.rsplit('[').first : name;
}

/// The last part of `name` that is a number by itself.
static std::optional<StringRef> findLastNumber(StringRef name) {
  for (StringRef rest = name; !rest.empty();) {
    size_t separator = rest.find_last_of(".[]");
    bool isFirst = separator == StringRef::npos;
    StringRef part = isFirst ? rest : rest.drop_front(separator + 1);
    if (parseNumber(part))
      return part;
    rest = rest.take_front(isFirst ? 0 : separator);
  }
  return std::nullopt;
}

std::vector<FoldedName> qfuse::foldNames(ArrayRef<std::string> names) {
  // Each round folds the rightmost number that is still bare.
  struct Run {
    std::vector<int64_t> numbers;
    size_t count = 0;
  };
  std::vector<FoldedName> done, pending;
  for (const std::string &name : names)
    pending.push_back({name, 1});
  while (!pending.empty()) {
    std::map<std::pair<std::string, std::string>, Run> runs;
    for (FoldedName &name : pending) {
      StringRef text = name.text;
      std::optional<StringRef> digits = findLastNumber(text.split('{').first);
      if (!digits) {
        done.push_back(std::move(name));
        continue;
      }
      Run &run = runs[{std::string(text.begin(), digits->begin()),
                       std::string(digits->end(), text.end())}];
      run.numbers.push_back(parseNumber(*digits).value_or(0));
      run.count += name.count;
    }
    pending.clear();
    for (auto &[ends, run] : runs) {
      llvm::sort(run.numbers);
      pending.push_back(
          {ends.first + printRanges(run.numbers) + ends.second, run.count});
    }
  }
  // A run of one reads better without its braces.
  for (FoldedName &name : done) {
    for (size_t open = 0;
         (open = name.text.find('{', open)) != std::string::npos; ++open) {
      StringRef inside =
          StringRef(name.text).drop_front(open + 1).split('}').first;
      if (parseNumber(inside))
        name.text.replace(open, inside.size() + 2, inside.str());
    }
  }
  llvm::sort(done, [](const FoldedName &left, const FoldedName &right) {
    return naturalLess(left.text, right.text);
  });
  return done;
}

std::string qfuse::summarizeNames(ArrayRef<std::string> names) {
  constexpr size_t kShown = 4;
  std::vector<FoldedName> folded = foldNames(names);
  SmallVector<std::string> parts;
  size_t hidden = names.size();
  for (const FoldedName &name : ArrayRef(folded).take_front(kShown)) {
    parts.push_back("'" + name.text + "'");
    hidden -= name.count;
  }
  return llvm::join(parts, ", ") +
         (hidden ? formatv(" and {0} more", hidden).str() : "");
}
