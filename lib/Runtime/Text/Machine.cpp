//===- Machine.cpp - Running a template's bytecode ------------------------===//

#include "qfuse/Runtime/Text/Machine.h"

namespace qfuse::text {

using enum Kind;

static constexpr int64_t kBaseBytes = 64 << 20, kBaseSteps = 1 << 24,
                         kPerInputByte = 512, kMaxCallDepth = 256;

Machine::Machine(const Tables &tables, int64_t inputBytes,
                 runtime::LocalTime now)
    : Values(tables, kBaseBytes + kPerInputByte * inputBytes,
             kBaseSteps + kPerInputByte * inputBytes, now) {}

Value Machine::readMessages(Bytes json) {
  Value messages = parseJson(json, kForeign);
  bool isValid = messages.is(List);
  for (int64_t index = 0; isValid && index < messages.size; ++index) {
    Value &message = messages.items[index];
    isValid = message.is(Dict);
    // As transformers does, this drops a null, which templates would print.
    int32_t kept = 0;
    for (int32_t at = 0; isValid && at < message.size; at += 2) {
      message.items[kept] = message.items[at];
      message.items[kept + 1] = message.items[at + 1];
      kept += message.items[at + 1].is(None) ? 0 : 2;
    }
    message.size = kept;
  }
  return isValid ? messages : fail("the messages must be a list of objects");
}

Value Machine::readVariables(Bytes json) {
  Value variables = json.size > 0 ? parseJson(json, kForeign) : Value{Dict};
  return variables.is(Dict) ? variables
                            : fail("the variables must be an object");
}

Value Machine::getConstant(int32_t index) const {
  return index >= 0 && index < globals.size ? constants.items[index] : Value();
}

Machine::Variable *Machine::findLocal(int32_t name, int64_t firstScope) const {
  int64_t first = firstScope < scopes.size ? scopes[firstScope] : locals.size;
  locals.arena->spend((locals.size - first) / 8);
  for (int64_t at = locals.size - 1; at >= first; --at)
    if (locals[at].name == name)
      return &locals[at];
  return nullptr;
}

// A macro sees its own scopes and the top level, and not its caller's.
Value Machine::load(int32_t name) {
  if (Variable *local = findLocal(
          name, frames.size > 0 ? frames[frames.size - 1].scopeCount : 0))
    return local->value;
  Value spelling = getConstant(name);
  if (!spelling.is(String))
    return {};
  if (globals[name].name != name) {
    Value *given = find(collect(context), spelling);
    globals[name] = {name, given ? *given : spelling.as(Undefined)};
  }
  return globals[name].value;
}

void Machine::store(int32_t name, Value value) {
  if (scopes.size == 0) {
    if (getConstant(name).is(String))
      globals[name] = {name, value};
  } else if (Variable *local = findLocal(name, scopes.size - 1)) {
    local->value = value;
  } else {
    locals.push({name, value});
  }
}

/// Until so many are left.
void Machine::leaveScopes(int64_t count) {
  if (count < 0 || count >= scopes.size)
    return;
  locals.size = scopes[count];
  scopes.size = count;
}

Value Machine::takeOutput(int64_t from) {
  Vector<Char> chars(arena);
  if (from >= 0 && from < output.size) {
    chars.reserve(output.size - from + 1);
    chars.append(output.data + from, output.size - from);
    output.size = from;
  }
  return makeString(chars);
}

void Machine::collectFromStack(Kind kind, int64_t count) {
  Vector<Value> items(arena);
  int64_t first = count < 0 || count > stack.size ? 0 : stack.size - count;
  if (kind != Dict)
    items.append(stack.data + first, stack.size - first);
  for (int64_t at = first; kind == Dict && at + 1 < stack.size; at += 2)
    put(items, stack[at], stack[at + 1]);
  stack.size = first;
  stack.push(collect(items, kind == Dict || kind == List ? kind : Tuple));
}

void Machine::stepLoop(Instruction instruction) {
  bool keeps = instruction.op == Op::Keep && pop().isTrue();
  Value value = pop();
  if (!value.is(Loop))
    return (void)refuse("a loop", value);
  stack.push(value);
  Shared &loop = *value.shared;
  if (keeps && loop.kept < loop.taken) {
    loop.items[loop.kept++] = loop.items[loop.taken - 1];
  } else if (instruction.op == Op::Restart) {
    loop.items.size = loop.kept;
    loop.taken = 0;
    stack.push(Value::ofBool(loop.kept > 0));
  } else if (instruction.op == Op::Next && loop.taken < loop.items.size) {
    stack.push(loop.items[loop.taken++]);
    stack.push(value);
  } else if (instruction.op == Op::Next) {
    next += instruction.operand;
  }
}

void Machine::stepCall(Instruction instruction) {
  if (instruction.op == Op::Call) {
    Value named = pop(), arguments = iterate(pop()), macro = pop();
    if (!macro.is(Macro) || !named.is(Dict))
      return (void)refuse("a call", macro);
    if (frames.size == kMaxCallDepth)
      return (void)fail("macros call each other over 256 deep");
    frames.push({next, scopes.size, output.size, arguments, named, 0, 0});
    scopes.push(locals.size);
    next = uint32_t(macro.integer);
    return;
  }
  if (frames.size == 0)
    return (void)fail("its code is damaged");
  Frame &frame = frames[frames.size - 1];
  if (instruction.op == Op::Bind) {
    Value name = getConstant(instruction.operand);
    bool isListed = frame.bound < frame.arguments.size;
    Value *given = isListed ? &frame.arguments.items[frame.bound]
                            : find(frame.named, name);
    ++frame.bound;
    frame.boundByName += !isListed && given;
    store(instruction.operand, given             ? *given
                               : name.is(String) ? name.as(Undefined)
                                                 : Value());
    stack.push(Value::ofBool(!given));
  } else if (instruction.op == Op::CheckBound) {
    if (frame.bound < frame.arguments.size ||
        2 * frame.boundByName < frame.named.size)
      fail("a macro got an argument that it does not take");
  } else {
    leaveScopes(frame.scopeCount);
    stack.push(takeOutput(frame.outputSize));
    next = frame.returnTo;
    --frames.size;
  }
}

void Machine::step(Instruction instruction) {
  int32_t operand = instruction.operand;
  switch (instruction.op) {
  case Op::Constant:
    return stack.push(getConstant(operand));
  case Op::Integer:
    return stack.push(Value::ofInteger(operand));
  case Op::Undefined:
    return stack.push({});
  case Op::Pop:
    return (void)pop();
  case Op::Load:
    return stack.push(load(operand));
  case Op::Store:
    return store(operand, pop());
  case Op::SetField:
    if (Value target = pop(); target.is(Namespace))
      return put(target.shared->items, getConstant(operand), pop());
    return (void)fail("only a namespace's fields can be set");
  case Op::Collect:
    return collectFromStack(Kind(instruction.count), operand);
  case Op::Unpack: {
    Value items = iterate(pop());
    if (items.size != operand)
      fail("the names and the values to unpack differ in number");
    while (items.size > 0 && arena.spend(1))
      stack.push(items.items[--items.size]);
    return;
  }
  case Op::Apply: {
    Value arguments[kMaxArguments];
    for (int at = instruction.count % (kMaxArguments + 1); at > 0;)
      arguments[--at] = pop();
    return stack.push(apply(Builtin(operand), arguments));
  }
  case Op::Macro:
    stack.push(Value::ofInteger(next, Macro));
    [[fallthrough]];
  case Op::Jump:
    next += operand;
    return;
  case Op::JumpUnless:
    next += pop().isTrue() ? 0 : operand;
    return;
  case Op::And:
  case Op::Or:
    if (Value value = pop(); value.isTrue() == (instruction.op == Op::Or)) {
      stack.push(value);
      next += operand;
    }
    return;
  case Op::Write:
    return print(pop(), output);
  case Op::StartCapture:
    return stack.push(Value::ofInteger(output.size));
  case Op::EndCapture: {
    Value start = pop();
    return stack.push(takeOutput(start.isWhole() ? start.integer : 0));
  }
  case Op::Enter:
    return scopes.push(locals.size);
  case Op::Leave:
    return leaveScopes(scopes.size - 1);
  case Op::Iterate:
    return stack.push(share(Loop, iterate(pop())));
  case Op::Next:
  case Op::Keep:
  case Op::Restart:
    return stepLoop(instruction);
  default:
    return stepCall(instruction);
  }
}

void Machine::render(Value messages, Value variables, bool startsAnswer) {
  const TemplateTables &own = tables.root.chatTemplate;
  constants = iterate(parseJson(tables.read(own.constants), 0));
  for (int64_t index = 0; index < constants.size; ++index)
    globals.push({-1, {}});
  put(context, makeString("add_generation_prompt"),
      Value::ofBool(startsAnswer));
  const Value layers[] = {parseJson(tables.read(own.variables), 0), variables};
  for (Value given : layers)
    for (int64_t at = 0; given.is(Dict) && at < given.size; at += 2)
      put(context, given.items[at], given.items[at + 1]);
  put(context, makeString("messages"), messages);

  for (auto code = tables.view(own.code);
       next < code.count && arena.spend(1);) {
    line = code[next].line;
    step(code[next++]);
  }
  text.reserve(output.size + 1);
  isForeign.reserve(output.size + 1);
  for (Char character : output) {
    appendCharacter(text, codeOf(character));
    while (isForeign.size < text.size && !arena.problem)
      isForeign.push(character >= kForeign);
  }
}

} // namespace qfuse::text
