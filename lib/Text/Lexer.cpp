//===- Lexer.cpp - Jinja's delimiters, spaces and literals ----------------===//

#include "qfuse/Text/Template.h"

#include "llvm/ADT/StringExtras.h"

namespace qfuse::text {

namespace {
class Lexer {
public:
  explicit Lexer(StringRef source) : rest(source) {}
  Error run();

  std::vector<Lexeme> lexemes;
  int64_t line = 1;

private:
  StringRef advance(size_t size) {
    StringRef taken = rest.take_front(size);
    rest = rest.substr(size);
    line += int64_t(taken.count('\n'));
    return taken;
  }
  void add(Lexeme::Type type, StringRef text = "", Json value = nullptr) {
    lexemes.push_back({type, text.str(), std::move(value), line});
  }
  void skipSpaces();
  bool takeEnd(StringRef end);
  Error lexEscape(std::string &text);
  Error lexString();
  Error lexNumber();
  Error lexTag(StringRef end);

  StringRef rest;
};
} // namespace

/// As Python's `isspace`.
static bool isSpaceAt(StringRef text, int64_t at) {
  static const CodeSet kSpaces =
      *CodeSet::find("space") | CodeSet::of(0x1C, 0x1F);
  return kSpaces.contains(readCharacter(toBytes(text), at));
}

static StringRef trimEnd(StringRef text) {
  while (!text.empty() &&
         isSpaceAt(text, stepBack(toBytes(text), std::ssize(text))))
    text = text.take_front(stepBack(toBytes(text), std::ssize(text)));
  return text;
}

void Lexer::skipSpaces() {
  while (!rest.empty() && isSpaceAt(rest, 0))
    advance(checkSequence(toBytes(rest)).size);
}

/// Also takes the spaces that the tag's end removes.
bool Lexer::takeEnd(StringRef end) {
  bool isBlock = end != "}}", strips = rest.starts_with("-");
  size_t sign = strips || (isBlock && rest.starts_with("+"));
  if (!rest.substr(sign).starts_with(end))
    return false;
  advance(sign + end.size());
  if (strips)
    skipSpaces();
  else if (isBlock && sign == 0)
    advance(rest.starts_with("\n"));
  return true;
}

/// After its backslash.
Error Lexer::lexEscape(std::string &text) {
  char letter = rest.empty() ? 'N' : rest.front();
  size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  StringRef octal =
      rest.take_front(3).take_while([](char c) { return c >= '0' && c < '8'; });
  if (digits > 0 || !octal.empty()) {
    uint32_t code = 0;
    StringRef number =
        digits > 0 ? advance(digits + 1).drop_front() : advance(octal.size());
    if (number.getAsInteger(digits > 0 ? 16 : 8, code) || code >= kCodeCount ||
        code - 0xD800 < 0x800)
      return fail("the escape \\{0}{1} is no character", letter, number);
    text += toUtf8(code);
    return Error::success();
  }
  if (letter == 'N' || !llvm::isASCII(letter))
    return fail("qfuse does not support such an escape");
  advance(1);
  if (size_t place = StringRef("abtnvfr").find(letter);
      place != StringRef::npos)
    text += char('\a' + place);
  else if (letter != '\n')
    text += std::string(!StringRef("\\'\"").contains(letter), '\\') + letter;
  return Error::success();
}

Error Lexer::lexString() {
  std::string text;
  for (StringRef quote = advance(1), next; (next = advance(1)) != quote;) {
    if (next.empty())
      return fail("a string has no end");
    if (next == "\\")
      QFUSE_TRY(lexEscape(text));
    else
      text += next;
  }
  // Strings side by side are one.
  if (lexemes.back().value.is_string())
    lexemes.back().value.get_ref<std::string &>() += text;
  else
    add(Lexeme::Literal, "", text);
  return Error::success();
}

Error Lexer::lexNumber() {
  auto skipDigits = [&](size_t from) {
    return std::min(rest.find_first_not_of("0123456789_", from), rest.size());
  };
  auto isDigitAt = [&](size_t at) {
    return at < rest.size() && llvm::isDigit(rest[at]);
  };
  size_t whole = skipDigits(0), end = whole;
  if (lexemes.back().text != "." && rest.substr(end).starts_with(".") &&
      isDigitAt(end + 1))
    end = skipDigits(end + 1);
  if (rest.substr(end).starts_with_insensitive("e"))
    if (size_t first = end + 1 + !isDigitAt(end + 1); isDigitAt(first))
      end = skipDigits(first);
  std::string digits = advance(end).str();
  llvm::erase(digits, '_');
  Json value = Json::parse(digits, nullptr, /*allow_exceptions=*/false);
  if (!value.is_number() ||
      (end == whole &&
       (value.is_number_float() || value.get<uint64_t>() > INT64_MAX)))
    return fail("qfuse does not support the number {0}", digits);
  add(Lexeme::Literal, "", value);
  return Error::success();
}

Error Lexer::lexTag(StringRef end) {
  for (int64_t open = 0; skipSpaces(), open > 0 || !takeEnd(end);) {
    if (rest.empty())
      return fail("'{0}' is missing", end);
    char first = rest.front();
    if (first == '"' || first == '\'') {
      QFUSE_TRY(lexString());
    } else if (llvm::isDigit(first)) {
      QFUSE_TRY(lexNumber());
    } else if (llvm::isAlpha(first) || first == '_') {
      add(Lexeme::Name, advance(rest.take_while([](char c) {
                                      return llvm::isAlnum(c) || c == '_';
                                    })
                                    .size()));
    } else if (llvm::isPunct(first)) {
      open +=
          StringRef("([{").contains(first) - StringRef(")]}").contains(first);
      bool isPair = llvm::is_contained({"//", "**", "==", "!=", "<=", ">="},
                                       rest.take_front(2));
      add(Lexeme::Symbol, advance(1 + isPair));
    } else {
      return fail("unexpected '{0}'",
                  advance(checkSequence(toBytes(rest)).size));
    }
  }
  add(Lexeme::Close, end);
  return Error::success();
}

Error Lexer::run() {
  for (const char *start = rest.data(); !rest.empty();) {
    bool startsLine = rest.data() == start || rest.data()[-1] == '\n';
    size_t size = rest.find('{');
    while (size < rest.size() &&
           rest.substr(size + 1, 1).find_first_of("{%#") != 0)
      size = rest.find('{', size + 1);
    StringRef data = advance(size), tag = advance(2);
    StringRef sign = advance(rest.starts_with("-") || rest.starts_with("+"));
    size_t lastLine = data.rfind('\n') + 1;
    if (sign == "-")
      data = trimEnd(data);
    else if (sign.empty() && (tag == "{%" || tag == "{#") &&
             (lastLine > 0 || startsLine) &&
             trimEnd(data.substr(lastLine)).empty())
      data = data.take_front(lastLine);
    if (!data.empty())
      add(Lexeme::Data, "", data.str());
    if (tag == "{#") {
      size_t end = rest.find("#}");
      if (end == StringRef::npos)
        return fail("a comment has no end");
      advance(end - (end > 0 && StringRef("+-").contains(rest[end - 1])));
      takeEnd("#}");
    } else if (!tag.empty()) {
      add(tag == "{{" ? Lexeme::Open : Lexeme::OpenBlock, tag);
      QFUSE_TRY(lexTag(tag == "{{" ? "}}" : "%}"));
    }
  }
  add(Lexeme::End);
  return Error::success();
}

Expected<std::vector<Lexeme>> lexTemplate(StringRef source) {
  std::string text = source.str();
  replaceAll(text, "\r\n", "\n");
  llvm::replace(text, '\r', '\n');
  Lexer lexer(StringRef(text).drop_back(text.ends_with('\n')));
  if (Error error = lexer.run())
    return fail("line {0}: {1}", lexer.line, toString(std::move(error)));
  return std::move(lexer.lexemes);
}

} // namespace qfuse::text
