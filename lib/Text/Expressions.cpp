//===- Expressions.cpp - Jinja's expressions ------------------------------===//

#include "qfuse/Text/Template.h"

namespace qfuse::text {

using Code = TemplateCompiler::Code;

TemplateCompiler::Nesting::Nesting(TemplateCompiler &compiler)
    : depth(++compiler.depth) {
  if (depth > 128)
    compiler.refuse("it is nested too deep");
}

const Lexeme &TemplateCompiler::peek(size_t ahead) const {
  return lexemes[std::min(at + ahead, lexemes.size() - 1)];
}

bool TemplateCompiler::isAt(StringRef text, size_t ahead) const {
  return peek(ahead).text == text;
}

bool TemplateCompiler::take(StringRef text) {
  bool isThere = isAt(text);
  at += isThere;
  return isThere;
}

void TemplateCompiler::expect(StringRef text) {
  if (!take(text))
    refuse("expected '" + text + "'");
}

std::string TemplateCompiler::expectName() {
  if (peek().type == Lexeme::Name)
    return lexemes[at++].text;
  refuse("expected a name");
  return "";
}

Code TemplateCompiler::refuse(const Twine &why) {
  if (problem.empty())
    problem = formatv("line {0}: {1}", peek().line, why.str());
  at = lexemes.size() - 1;
  return {};
}

Code TemplateCompiler::emit(Op op, int64_t operand, int64_t count) const {
  int64_t line = std::min<int64_t>(lexemes[at - (at > 0)].line, UINT16_MAX);
  return {{{op, uint8_t(count), uint16_t(line), int32_t(operand)}}};
}

Code TemplateCompiler::collect(Kind kind, ArrayRef<Code> items) const {
  Code code;
  for (const Code &item : items)
    code += item;
  return code += emit(Op::Collect, std::ssize(items), int(kind));
}

int32_t TemplateCompiler::intern(const Json &value) {
  auto [place, isNew] = places.try_emplace(value.dump(), constants.size());
  if (isNew)
    constants.push_back(value);
  return place->second;
}

Code TemplateCompiler::choose(const Code &condition, const Code &then,
                              const Code &otherwise) const {
  Code skip =
      otherwise.empty() ? Code() : emit(Op::Jump, std::ssize(otherwise));
  return condition + emit(Op::JumpUnless, std::ssize(then) + std::ssize(skip)) +
         then + skip + otherwise;
}

/// One expression, or several with commas between them.
Code TemplateCompiler::parseTuple(bool takesCondition) {
  std::vector<Code> items;
  do {
    if (!items.empty() && (peek().type == Lexeme::Close || isAt(")")))
      break;
    items.push_back(takesCondition ? parseExpression() : parseLogic());
    if (items.size() == 1 && !isAt(","))
      return items.front();
  } while (take(","));
  return collect(Kind::Tuple, items);
}

Code TemplateCompiler::parseExpression() {
  Nesting nesting(*this);
  Code code = parseLogic();
  while (take("if")) {
    Code condition = parseLogic();
    code = choose(condition, code,
                  take("else") ? parseExpression() : emit(Op::Undefined));
  }
  return code;
}

Code TemplateCompiler::parseLogic(bool isOr) {
  auto parseOperand = [&] {
    if (isOr)
      return parseLogic(/*isOr=*/false);
    Code negations;
    while (take("not"))
      negations += apply(Builtin::Not, 1);
    return parseComparison() + negations;
  };
  Code code = parseOperand();
  while (take(isOr ? "or" : "and")) {
    Code right = parseOperand();
    code += emit(isOr ? Op::Or : Op::And, std::ssize(right)) + right;
  }
  return code;
}

/// In `a < b < c`, the code of `b` runs twice.
Code TemplateCompiler::parseComparison() {
  constexpr size_t kLongestRepeated = 32;
  Code left = parseArithmetic(0), code;
  for (;;) {
    bool isNegated = isAt("not") && isAt("in", 1);
    const Lexeme &symbol = peek(isNegated);
    const Signature *test = symbol.type == Lexeme::Symbol || symbol.text == "in"
                                ? Signature::find(Signature::Test, symbol.text)
                                : nullptr;
    if (!test)
      return code.empty() ? left : code;
    if (!code.empty() && left.size() > kLongestRepeated)
      return refuse("qfuse does not support so long a chain of comparisons");
    at += 1 + isNegated;
    Code right = parseArithmetic(0),
         own = left + right + apply(test->builtin, 2);
    if (isNegated)
      own += apply(Builtin::Not, 1);
    code += code.empty() ? own : emit(Op::And, std::ssize(own)) + own;
    left = right;
  }
}

Code TemplateCompiler::parseArithmetic(size_t level) {
  using enum Builtin;
  static constexpr struct {
    StringRef symbol;
    Builtin builtin;
    size_t level;
  } kOperators[] = {{"+", Add, 0},         {"-", Subtract, 0},
                    {"~", Concatenate, 1}, {"*", Multiply, 2},
                    {"/", Divide, 2},      {"//", FloorDivide, 2},
                    {"%", Modulo, 2}};
  if (level > 2) {
    Code code = parseUnary(/*takesFilters=*/true);
    return isAt("**") ? refuse("qfuse does not support '**'") : code;
  }
  bool isString = peek().value.is_string();
  for (Code code = parseArithmetic(level + 1);;) {
    const auto *own = llvm::find_if(kOperators, [&](const auto &entry) {
      return entry.level == level && isAt(entry.symbol);
    });
    if (own == std::end(kOperators))
      return code;
    if (own->builtin == Modulo && isString && code.size() == 1)
      return refuse("qfuse does not support formatting with '%'");
    ++at;
    code += parseArithmetic(level + 1);
    code += apply(own->builtin, 2);
  }
}

Code TemplateCompiler::parseUnary(bool takesFilters) {
  Nesting nesting(*this);
  bool isNegated = take("-");
  Code code = isNegated || take("+") ? parseUnary(/*takesFilters=*/false)
                                     : parsePrimary();
  code = parsePostfix(isNegated ? code + apply(Builtin::Negate, 1) : code);
  while (takesFilters && (isAt("|") || isAt("is")))
    code = lexemes[at++].text == "|" ? parseFilter(std::move(code))
                                     : parseTest(std::move(code));
  return code;
}

Code TemplateCompiler::parsePrimary() {
  if (peek().type == Lexeme::Literal)
    return push(lexemes[at++].value);
  if (peek().type == Lexeme::Name)
    return parseName();
  if (take("(")) {
    Code code = isAt(")") ? collect(Kind::Tuple, {}) : parseTuple();
    expect(")");
    return code;
  }
  bool isDict = take("{");
  if (!isDict && !take("["))
    return refuse("expected an expression");
  std::vector<Code> items;
  StringRef end = isDict ? "}" : "]";
  while (!isAt(end)) {
    items.push_back(parseExpression());
    if (isDict) {
      expect(":");
      items.push_back(parseExpression());
    }
    if (!take(","))
      break;
  }
  expect(end);
  return collect(isDict ? Kind::Dict : Kind::List, items);
}

/// After its `[`.
Code TemplateCompiler::parseSubscript() {
  auto parseBound = [&] {
    return isAt(":") || isAt("]") ? push(nullptr) : parseExpression();
  };
  Code code = parseBound();
  bool isSlice = take(":");
  if (isSlice) {
    code += parseBound();
    code += take(":") ? parseBound() : push(nullptr);
  }
  expect("]");
  return code += isSlice ? apply(Builtin::Slice, 4) : apply(Builtin::Item, 2);
}

Code TemplateCompiler::parsePostfix(Code subject) {
  for (;;) {
    if (take("[")) {
      subject += parseSubscript();
    } else if (take("(")) {
      subject = callMacro(std::move(subject), parseArguments());
    } else if (!take(".")) {
      return subject;
    } else if (peek().value.is_number_integer()) {
      subject += parsePrimary() + apply(Builtin::Item, 2);
    } else if (std::string name = expectName();
               (Signature::find(Signature::Method, name) ||
                Signature::isMissing(Signature::Method, name)) &&
               take("(")) {
      subject =
          call(Signature::Method, name, std::move(subject), parseArguments());
    } else {
      subject += push(name) + apply(Builtin::Attribute, 2);
    }
  }
}

/// After their `(`.
TemplateCompiler::Arguments TemplateCompiler::parseArguments() {
  Arguments arguments;
  while (!isAt(")")) {
    if (isAt("*") || isAt("**"))
      refuse("qfuse does not support arguments with '*'");
    if (isAt("=", 1)) {
      std::string name = expectName();
      expect("=");
      arguments.named.emplace_back(name, parseExpression());
    } else {
      arguments.listed.push_back(parseExpression());
    }
    if (!take(","))
      break;
  }
  expect(")");
  return arguments;
}

} // namespace qfuse::text
