//===- Pattern.cpp - Parsing a regular expression -------------------------===//

#include "qfuse/Text/Pattern.h"

#include "llvm/ADT/StringExtras.h"

namespace qfuse::text {

namespace {
using Node = Pattern::Node;

struct Fragment {
  void append(const Fragment &other) {
    llvm::append_range(nodes, other.nodes);
    mayBeEmpty &= other.mayBeEmpty;
  }
  int32_t size() const { return int32_t(nodes.size()); }
  bool isOneCharacter() const {
    return size() == 1 && nodes[0].kind == Node::Take;
  }

  std::vector<Node> nodes;
  bool mayBeEmpty = true;
};

/// After a problem it is at the end of the source, so every loop ends.
class PatternParser {
public:
  explicit PatternParser(StringRef source) : codes(toCodes(source)) {}
  Fragment parseAlternatives();
  Fragment refuse(const Twine &what);

  std::vector<uint32_t> codes;
  size_t at = 0;
  std::vector<CodeSet> sets;
  std::string problem;

private:
  static constexpr int32_t kMaxNodes = 2048, kMaxSets = 256, kMaxDepth = 32;

  uint32_t peek(size_t ahead = 0) const {
    return at + ahead < codes.size() ? codes[at + ahead] : 0;
  }
  bool take(StringRef text);
  std::optional<uint32_t> takeNumber(unsigned radix, size_t digits);
  Fragment makeNode(decltype(Node::kind) kind, CodeSet set);
  CodeSet fold(CodeSet set);
  CodeSet parseProperty();
  CodeSet parseCharacter(bool isInClass);
  CodeSet parseClass();
  Fragment parseGroup();
  Fragment parseAtom();
  Fragment parseRepeats(const Fragment &atom);

  bool ignoresCase = false;
  int32_t depth = 0;
};
} // namespace

Fragment PatternParser::refuse(const Twine &what) {
  if (problem.empty())
    problem = what.str();
  at = codes.size();
  return {};
}

bool PatternParser::take(StringRef text) {
  for (auto [ahead, letter] : llvm::enumerate(text))
    if (peek(ahead) != uint32_t(letter))
      return false;
  at += text.size();
  return true;
}

std::optional<uint32_t> PatternParser::takeNumber(unsigned radix,
                                                  size_t digits) {
  std::optional<uint32_t> number;
  for (;
       digits > 0 && peek() < 0x80 && llvm::hexDigitValue(char(peek())) < radix;
       --digits)
    number =
        number.value_or(0) * radix + llvm::hexDigitValue(char(codes[at++]));
  return number;
}

Fragment PatternParser::makeNode(decltype(Node::kind) kind, CodeSet set) {
  if (sets.size() == kMaxSets)
    return refuse("over 256 characters and classes");
  sets.push_back(std::move(set));
  return {{{kind, int32_t(sets.size() - 1)}}, kind != Node::Take};
}

/// The long s and the Kelvin sign are the only others that fold to ASCII.
CodeSet PatternParser::fold(CodeSet set) {
  if (!ignoresCase)
    return set;
  if (!set.ranges.empty() && set.ranges.back().last >= 0x80)
    refuse("(?i) beyond ASCII");
  for (uint32_t lower = 'a'; lower <= 'z'; ++lower)
    if (set.contains(lower) || set.contains(lower ^ ' '))
      for (uint32_t code : {lower, lower ^ ' ',
                            lower == 's'   ? 0x17F
                            : lower == 'k' ? 0x212A
                                           : lower})
        set = set | CodeSet::of(code, code);
  return set;
}

CodeSet PatternParser::parseProperty() {
  bool isBraced = take("{"), isNegated = take("^");
  std::string name;
  while (isBraced && at < codes.size() && !take("}"))
    name += toUtf8(codes[at++]);
  std::optional<CodeSet> set = CodeSet::find(name);
  if (!set)
    refuse("the property '" + name + "'");
  return isNegated ? ~set.value_or(CodeSet()) : set.value_or(CodeSet());
}

/// A character, or an escape.
CodeSet PatternParser::parseCharacter(bool isInClass) {
  bool isEscaped = take("\\");
  if (at == codes.size()) {
    refuse("an unfinished end");
    return {};
  }
  uint32_t code = codes[at++];
  if (!isEscaped || code >= 0x80 || !llvm::isAlnum(char(code)))
    return CodeSet::of(code, code);
  std::optional<CodeSet> set;
  switch (llvm::toLower(char(code))) {
  case 's':
    set = CodeSet::find("space");
    break;
  case 'd':
    set = CodeSet::find("Nd");
    break;
  case 'w':
    set = CodeSet::find(isInClass ? "word in class" : "word");
    break;
  case 'p':
    set = parseProperty();
    break;
  default:
    break;
  }
  if (set)
    return llvm::isUpper(char(code)) ? ~*set : *set;
  std::optional<uint32_t> meant;
  if (size_t place = StringRef("tnvfr").find(char(code));
      place != StringRef::npos)
    meant = '\t' + place;
  else if (code == 'u')
    meant = takeNumber(16, 4);
  else if (code == 'x' && take("{"))
    meant = takeNumber(16, 6), take("}");
  else if (code == 'x' && peek() < '8') // A higher one would be a byte.
    meant = takeNumber(16, 2);
  if (meant && *meant < kCodeCount)
    return CodeSet::of(*meant, *meant);
  refuse("the escape \\" + toUtf8(code));
  return {};
}

/// After its `[`.
CodeSet PatternParser::parseClass() {
  if (++depth > kMaxDepth || peek() == ':' || peek(peek() == '^') == ']')
    refuse("such a class");
  bool isNegated = take("^");
  CodeSet set, earlier = ~CodeSet();
  auto isSingle = [](const CodeSet &own) {
    return own.ranges.size() == 1 && own.ranges[0].first == own.ranges[0].last;
  };
  while (problem.empty() && !take("]")) {
    if (take("&&")) {
      earlier = earlier & std::exchange(set, {});
      continue;
    }
    CodeSet item =
        take("[") ? parseClass() : parseCharacter(/*isInClass=*/true);
    if (peek() == '-' && peek(1) != ']' && take("-")) {
      CodeSet last =
          peek() == '[' ? CodeSet() : parseCharacter(/*isInClass=*/true);
      if (isSingle(item) && isSingle(last) &&
          item.ranges[0].first <= last.ranges[0].last)
        item.ranges[0].last = last.ranges[0].last;
      else
        refuse("such a range");
    }
    set = set | item;
  }
  --depth;
  return isNegated ? ~(set & earlier) : set & earlier;
}

/// After its `(`.
Fragment PatternParser::parseGroup() {
  bool wasIgnoring = ignoresCase, needs = take("?="), forbids = take("?!");
  ignoresCase |= take("?i:");
  if (!take("?:") && peek() == '?')
    return refuse("a group that starts with (?" + toUtf8(peek(1)));
  if (++depth > kMaxDepth)
    return refuse("groups nested over 32 deep");
  Fragment inner = parseAlternatives();
  --depth;
  ignoresCase = wasIgnoring;
  if (!take(")"))
    return refuse("a group with no end");
  if (!needs && !forbids)
    return inner;
  if (!inner.isOneCharacter())
    return refuse("a lookahead of more than one character");
  const CodeSet &set = sets[inner.nodes[0].first];
  Fragment look = makeNode(Node::Forbid, needs ? ~set : set);
  if (needs)
    look.nodes.push_back({Node::NeedMore});
  return look;
}

Fragment PatternParser::parseAtom() {
  CodeSet notLineFeed = ~CodeSet::of('\n', '\n');
  if (take("("))
    return parseGroup();
  if (take("$"))
    return makeNode(Node::Forbid, notLineFeed);
  if (take("."))
    return makeNode(Node::Take, notLineFeed);
  if (take("["))
    return makeNode(Node::Take, fold(parseClass()));
  if (peek() < 0x80 && StringRef("^*+?{").contains(char(peek())))
    return refuse("a " + toUtf8(peek()) + " here");
  // Ligatures and the sharp s would match these pairs.
  for (StringRef pair : {"ss", "st", "ff", "fi", "fl"})
    if (ignoresCase && (peek() | ' ') == uint32_t(pair[0]) &&
        (peek(1) | ' ') == uint32_t(pair[1]))
      return refuse("(?i) around '" + pair + "'");
  return makeNode(Node::Take, fold(parseCharacter(/*isInClass=*/false)));
}

Fragment PatternParser::parseRepeats(const Fragment &atom) {
  std::optional<uint32_t> least = 0, most;
  bool isCounted = take("{"), isExact = false;
  if (isCounted) {
    least = takeNumber(10, 4);
    isExact = !take(",");
    most = isExact ? least : takeNumber(10, 4);
    if (!take("}") || (!least && !most) || (most && least > most))
      return refuse("such a count");
  } else if (take("?")) {
    most = 1;
  } else if (take("+")) {
    least = 1;
  } else if (!take("*")) {
    return atom;
  }
  bool isLazy = !isExact && take("?"),
       isPossessive = !isCounted && !isLazy && take("+");
  if (atom.mayBeEmpty || (isPossessive && !atom.isOneCharacter()))
    return refuse("such a repetition");
  if (int64_t(std::max(least, most).value_or(0)) * (atom.size() + 1) >
      kMaxNodes)
    return refuse("so large a count");

  Fragment all;
  for (uint32_t count = 0; count < least.value_or(0); ++count)
    all.append(atom);
  // Each optional copy may leave for the end. An endless one jumps back.
  int32_t step = atom.size() + 1,
          copies = most ? int32_t(*most - least.value_or(0)) : 1;
  bool jumps = !most || isPossessive;
  for (; copies > 0; --copies) {
    int32_t out = copies * step + jumps;
    all.nodes.push_back({Node::Fork, isLazy ? out : 1, isLazy ? 1 : out});
    llvm::append_range(all.nodes, atom.nodes);
  }
  if (jumps)
    all.nodes.push_back({Node::Fork, most ? 2 : -step, most ? 2 : -step});
  // What gives nothing back stops only where it cannot go on.
  if (isPossessive)
    all.nodes.push_back({Node::Forbid, atom.nodes[0].first});
  // After a count, a + is no possessive mark, but a repeat of it all.
  return isCounted && peek() == '+' ? parseRepeats(all) : all;
}

Fragment PatternParser::parseAlternatives() {
  std::vector<Fragment> options(1);
  for (int32_t size = 0; at < codes.size() && peek() != ')';) {
    Fragment next =
        take("|") ? options.emplace_back() : parseRepeats(parseAtom());
    size += next.size() + 1;
    if (size > kMaxNodes)
      return refuse("so many parts");
    options.back().append(next);
  }
  Fragment all = options.back();
  for (const Fragment &option : llvm::drop_begin(llvm::reverse(options))) {
    Fragment longer = {{{Node::Fork, 1, option.size() + 2}},
                       option.mayBeEmpty || all.mayBeEmpty};
    llvm::append_range(longer.nodes, option.nodes);
    longer.nodes.push_back({Node::Fork, all.size() + 1, all.size() + 1});
    llvm::append_range(longer.nodes, all.nodes);
    all = std::move(longer);
  }
  return all;
}

Expected<Pattern> Pattern::parse(StringRef source) {
  constexpr size_t kMaxSource = 16384;
  PatternParser parser(source);
  Fragment all = source.size() > kMaxSource ? parser.refuse("so many parts")
                                            : parser.parseAlternatives();
  if (parser.at < parser.codes.size())
    parser.refuse("a ) with no group");
  if (all.mayBeEmpty)
    parser.refuse("a match that may be empty");
  if (!parser.problem.empty())
    return fail("qfuse does not support {0}, in the pattern '{1}'",
                parser.problem, source.take_front(400));
  return Pattern{std::move(all.nodes), std::move(parser.sets)};
}

std::string Pattern::quote(StringRef text) {
  std::string source;
  for (uint32_t code : toCodes(text))
    source += formatv("\\x{{{0:x-}}", code);
  return source;
}

} // namespace qfuse::text
