//===- Statements.cpp - Jinja's statements, and a whole template ----------===//

#include "qfuse/Text/Template.h"

#include "llvm/Support/SaveAndRestore.h"

namespace qfuse::text {

using Code = TemplateCompiler::Code;
using llvm::SaveAndRestore;

void TemplateCompiler::expectClose() {
  take(":");
  expect("%}");
}

Code TemplateCompiler::store(StringRef name) {
  int32_t number = intern(name.str());
  if (scopeDepth == 0 && mentioned.insert(number).second && branchDepth == 0)
    hidden.push_back(number);
  return emit(Op::Store, number);
}

/// Stops at the name of a block that is among the `ends`.
Code TemplateCompiler::parseBody(ArrayRef<StringRef> ends) {
  Nesting nesting(*this);
  Code code;
  while (peek().type != Lexeme::End) {
    if (peek().type == Lexeme::Data) {
      code += push(lexemes[at++].value) + emit(Op::Write);
    } else if (take("{{")) {
      code += parseTuple();
      code += emit(Op::Write);
      expect("}}");
    } else if (expect("{%"); llvm::is_contained(ends, peek().text)) {
      return code;
    } else {
      code += parseStatement();
    }
  }
  return ends.empty() ? code : refuse("'" + ends.back() + "' is missing");
}

/// From the close of its first tag to that of its last. `start` runs inside.
Code TemplateCompiler::parseScope(StringRef end, const Code &start) {
  SaveAndRestore inner(scopeDepth, scopeDepth + 1);
  expectClose();
  Code body = parseBody(end);
  expect(end);
  expectClose();
  return emit(Op::Enter) + start + body + emit(Op::Leave);
}

Code TemplateCompiler::parseStatement() {
  std::string name = expectName();
  if (name == "if")
    return parseIf();
  if (name == "for")
    return parseFor();
  if (name == "set")
    return parseSet();
  if (name == "macro")
    return parseMacro();
  if (name == "with")
    return parseWith();
  if (name == "filter" || name == "generation")
    return parseCapture("end" + name, name == "filter") + emit(Op::Write);
  if (name != "break" && name != "continue")
    return refuse(name.starts_with("e") && name != "extends"
                      ? "unexpected '" + name + "'"
                      : "qfuse does not support the tag '" + name + "'");
  if (loopScopes < 0)
    return refuse("qfuse does not support '" + name + "' here");
  expectClose();
  Code code;
  for (int scope = 0; scope < loopScopes; ++scope)
    code += emit(Op::Leave);
  return code += emit(name == "break" ? Op::Break : Op::Continue);
}

/// The names that a value goes to. Their stores come in order.
Code TemplateCompiler::parseTarget() {
  Nesting nesting(*this);
  Code code;
  for (int64_t count = 1;; ++count) {
    if (take("(")) {
      code += parseTarget();
      expect(")");
    } else {
      code += emit(Op::Store, intern(expectName()));
    }
    if (!take(","))
      return count == 1 ? code : emit(Op::Unpack, count) + code;
  }
}

Code TemplateCompiler::parseIf() {
  Nesting nesting(*this);
  Code condition = parseTuple(/*takesCondition=*/false), otherwise;
  SaveAndRestore inner(branchDepth, branchDepth + 1);
  expectClose();
  Code then = parseBody({"elif", "else", "endif"});
  if (take("elif"))
    return choose(condition, then, parseIf());
  if (take("else")) {
    expectClose();
    otherwise = parseBody({"endif"});
  }
  expect("endif");
  expectClose();
  return choose(condition, then, otherwise);
}

static bool has(const Code &code, Op op, std::optional<int32_t> operand = {}) {
  return llvm::any_of(code, [&](Instruction own) {
    return own.op == op && operand.value_or(own.operand) == own.operand;
  });
}

/// Runs `body` for each item, with that and the loop on the stack.
static Code closeLoop(Code body, Instruction next) {
  for (auto [place, instruction] : llvm::enumerate(body))
    if (instruction.op == Op::Break || instruction.op == Op::Continue)
      instruction = {
          Op::Jump, 0, instruction.line,
          int32_t(body.size() - place - (instruction.op == Op::Continue))};
  next.operand = int32_t(body.size() + 1);
  body.insert(body.begin(), next);
  body.push_back({Op::Jump, 0, next.line, -next.operand - 1});
  return body;
}

Code TemplateCompiler::parseFor() {
  Code target = parseTarget(), condition, body, otherwise;
  expect("in");
  Code code = parseTuple(/*takesCondition=*/false) + emit(Op::Iterate);
  Instruction next = emit(Op::Next).front();
  SaveAndRestore inner(scopeDepth, scopeDepth + 1);
  if (take("if"))
    condition = parseExpression();
  if (isAt("recursive"))
    return refuse("qfuse does not support recursive loops");
  expectClose();
  {
    SaveAndRestore allowed(loopScopes, 1);
    body = parseBody({"else", "endfor"});
  }
  SaveAndRestore forbidden(loopScopes, -1);
  bool hasElse = take("else");
  if (hasElse && (has(body, Op::Break) || has(body, Op::Continue)))
    return refuse(
        "qfuse does not support 'else' after a loop that may be left");
  if (hasElse) {
    otherwise = parseScope("endfor");
  } else {
    expect("endfor");
    expectClose();
  }

  // Jinja tests each item only when it gets there. That shows if the body sets
  // a field that the test reads, and then `loop` cannot be known ahead.
  int32_t loop = intern("loop");
  if (hasElse || (!condition.empty() && has(body, Op::Load, loop))) {
    for (Instruction own : body)
      if (own.op == Op::SetField && has(condition, Op::Constant, own.operand))
        return refuse("qfuse does not support a loop that changes its own "
                      "condition, and uses "
                      "'loop' or 'else'");
    Code test = condition.empty() ? push(true) : std::exchange(condition, {});
    code += closeLoop(emit(Op::Pop) + emit(Op::Enter) + target + test +
                          emit(Op::Leave) + emit(Op::Keep),
                      next);
    code += emit(Op::Restart) + choose(apply(Builtin::Not, 1), otherwise, {});
  }
  code +=
      closeLoop(emit(Op::Enter) + emit(Op::Store, loop) + target +
                    (condition.empty() ? body : choose(condition, body, {})) +
                    emit(Op::Leave),
                next);
  return code += emit(Op::Pop);
}

/// Pushes what the block writes, after any filters.
Code TemplateCompiler::parseCapture(StringRef end, bool startsWithFilter) {
  Code filters;
  for (; startsWithFilter || take("|"); startsWithFilter = false)
    filters = parseFilter(std::move(filters));
  SaveAndRestore forbidden(loopScopes, -1);
  return emit(Op::StartCapture) + parseScope(end) + emit(Op::EndCapture) +
         filters;
}

Code TemplateCompiler::parseSet() {
  Code target;
  if (isAt(".", 1)) {
    target = parseName();
    expect(".");
    target += emit(Op::SetField, intern(expectName()));
  } else {
    target = parseTarget();
  }
  bool isBlock = !take("=");
  Code code = isBlock ? parseCapture("endset", /*startsWithFilter=*/false)
                      : parseTuple();
  if (!isBlock)
    expectClose();
  for (Instruction own : target)
    if (own.op == Op::Store)
      store(constants[own.operand].get<std::string>());
  return code += target;
}

Code TemplateCompiler::parseMacro() {
  std::string name = expectName();
  if (scopeDepth > 0 || Signature::find(Signature::Function, name))
    return refuse("qfuse does not support a macro inside a scope, or with a "
                  "function's name");
  Code code, target = store(name);
  SaveAndRestore inner(scopeDepth, 1);
  expect("(");
  while (!isAt(")")) {
    int32_t parameter = intern(expectName());
    code += choose(emit(Op::Bind, parameter),
                   take("=") ? parseExpression() + emit(Op::Store, parameter)
                             : Code(),
                   {});
    if (!take(","))
      break;
  }
  expect(")");
  code += emit(Op::CheckBound);
  code += parseScope("endmacro") + emit(Op::Return);
  return emit(Op::Macro, std::ssize(code)) + code + target;
}

Code TemplateCompiler::parseWith() {
  Code values, stores;
  while (peek().type == Lexeme::Name) {
    stores = parseTarget() + stores;
    expect("=");
    values += parseExpression();
    if (!take(","))
      break;
  }
  SaveAndRestore inner(loopScopes, loopScopes + (loopScopes >= 0));
  return values + parseScope("endwith", stores);
}

Expected<Code> TemplateCompiler::compileOne(StringRef source) {
  constexpr size_t kMaxTemplateBytes = 1 << 20;
  if (source.size() > kMaxTemplateBytes)
    return fail("it has over 1 MiB");
  if (findInvalidByte(toBytes(source)) >= 0 || source.contains('\0'))
    return fail("it is not UTF-8 text");
  QFUSE_ASSIGN(lexemes, lexTemplate(source));
  at = 0;
  mentioned.clear();
  Code body = parseBody({}), code;
  if (!problem.empty())
    return fail("{0}", problem);
  for (int32_t name : std::exchange(hidden, {}))
    code += emit(Op::Undefined) + emit(Op::Store, name);
  return code += body;
}

Expected<Code> TemplateCompiler::compile(StringRef source,
                                         StringRef toolSource) {
  QFUSE_ASSIGN(Code usual, compileOne(source));
  if (toolSource.empty())
    return usual;
  QFUSE_ASSIGN(Code forTools, compileOne(toolSource));
  return choose(emit(Op::Load, intern("tools")) + push(nullptr) +
                    apply(Builtin::Equal, 2),
                usual, forTools);
}

Error compileTemplate(TableWriter &writer, StringRef source,
                      StringRef toolSource, const Json &variables) {
  TemplateCompiler compiler;
  QFUSE_ASSIGN(Code code, compiler.compile(source, toolSource));
  TemplateTables &tables = writer.root.chatTemplate;
  tables.code = writer.add(code);
  tables.constants = writer.addText(compiler.constants.dump());
  tables.variables = writer.addText(
      variables.dump(-1, ' ', false, Json::error_handler_t::replace));
  tables.printable = writer.add(CodeSet::find("printable")->ranges);
  if (!compiler.changesCase)
    return Error::success();
  tables.cased = writer.add(CodeSet::find("cased")->ranges);
  tables.caseIgnorable = writer.add(CodeSet::find("case ignorable")->ranges);
  QFUSE_ASSIGN(tables.lower, writer.addMapping(getReplacements({"lower"})));
  QFUSE_ASSIGN(tables.upper, writer.addMapping(getReplacements({"upper"})));
  QFUSE_ASSIGN(tables.title,
               writer.addMapping(getReplacements({"title", "upper"})));
  return Error::success();
}

} // namespace qfuse::text
