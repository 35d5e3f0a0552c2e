//===- Builtins.cpp - Applying an operator, a test or a filter ------------===//

#include "qfuse/Runtime/Text/Decimal.h"
#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

using enum Kind;

/// Jinja's `int` or `float`, by `kind`.
Value Values::toNumber(Value value, Kind kind, Value fallback) {
  if (value.is(Undefined, Huge))
    return refuse("int or float", value);
  if (value.is(String)) {
    Vector<uint8_t> text(arena);
    encode(strip(value, {None}, 3), text);
    bool isWhole = text.size > 0 && text.size <= 18;
    int64_t whole = 0;
    for (int64_t at = 0; isWhole && at < text.size; ++at) {
      isWhole = uint8_t(text[at] - '0') <= 9;
      whole = 10 * whole + text[at] - '0';
    }
    double real = 0;
    if (isWhole)
      value = Value::ofInteger(whole);
    else if (arena.spend(kDecimalSteps + text.size) &&
             parseDouble(Bytes::of(text), real))
      value = Value::ofFloat(real);
  }
  if (!value.isNumber())
    return fallback;
  if (kind == Float)
    return Value::ofFloat(value.toDouble());
  if (value.is(Float) && !(__builtin_fabs(value.real) < 0x1p63))
    return fail("an integer takes over 64 bits");
  return Value::ofInteger(value.is(Float) ? int64_t(value.real)
                                          : value.integer);
}

/// From a dictionary or a list of pairs, and then from a second one.
Value Values::makeDict(Value first, Value second) {
  Vector<Value> pairs(arena);
  const Value sources[] = {first, second};
  for (Value source : sources) {
    Value items = iterate(source.is(Dict) ? viewDict(source, -1) : source);
    for (int64_t at = 0; at < items.size && arena.spend(1); ++at) {
      Value pair = iterate(items.items[at]);
      if (pair.size != 2)
        return fail("dict takes pairs");
      put(pairs, pair.items[0], pair.items[1]);
    }
  }
  return collect(pairs, Dict);
}

Value Values::makeRange(Value arguments) {
  constexpr int64_t kMaxRange = 100'000; // As in Jinja's sandbox.
  int64_t bounds[] = {0, 0, 1};
  for (int64_t at = 0; at < arguments.size && at < 3; ++at) {
    if (!arguments.items[at].isWhole())
      return refuse("range", arguments.items[at]);
    bounds[arguments.size == 1 ? 1 : at] = arguments.items[at].integer;
  }
  auto [at, end, step] = bounds;
  if (step == 0 || arguments.size < 1 || arguments.size > 3)
    return fail("range takes one to three numbers, and no step of 0");
  Vector<Value> items(arena);
  while ((step > 0 ? at < end : at > end) && arena.spend(1)) {
    if (items.size == kMaxRange)
      return fail("a range has over 100,000 numbers");
    items.push(Value::ofInteger(at));
    if (__builtin_add_overflow(at, step, &at))
      break;
  }
  return collect(items, Numbers);
}

Value Values::apply(Builtin builtin, const Value *a) {
  using enum Builtin;
  if (builtin >= Lower && builtin <= JoinWith)
    return applyToString(builtin, a);
  if (builtin >= ToList && builtin <= Pluck)
    return applyToItems(builtin, a);
  Value x = a[0], y = a[1];
  switch (builtin) {
  case Add:
    return add(x, y);
  case Subtract:
  case Multiply:
  case Divide:
  case FloorDivide:
  case Modulo:
    return calculate(builtin, x, y);
  case Negate:
  case Absolute:
    if (!x.isNumber())
      return refuse("arithmetic", x);
    return calculate(
        Multiply, x,
        Value::ofInteger(builtin == Negate || x.toDouble() < 0 ? -1 : 1));
  case Concatenate:
    return concatenate(toString(x), toString(y));
  case Equal:
  case NotEqual:
    return Value::ofBool(areEqual(x, y) == (builtin == Equal));
  case Less:
  case LessOrEqual:
  case Greater:
  case GreaterOrEqual: {
    int order = compare(x, y);
    return Value::ofBool(order == 0 ? builtin == LessOrEqual ||
                                          builtin == GreaterOrEqual
                                    : order == (builtin < Greater ? -1 : 1));
  }
  case In:
    return Value::ofBool(contains(y, x));
  case Not:
    return Value::ofBool(!x.isTrue());
  case Item:
    return getItem(x, y);
  case Attribute:
    return getAttribute(x, y);
  case Slice:
    return slice(x, y, a[2], a[3]);
  case IsKind:
    return Value::ofBool(y.isWhole() && y.integer >> int(x.kind) & 1);
  case IsSame:
    if (x.kind == y.kind && !x.is(None, Bool))
      return refuse("sameas", x);
    return Value::ofBool(x.kind == y.kind && x.isTrue() == y.isTrue());
  case HasRemainder:
    return Value::ofBool(areEqual(calculate(Modulo, x, y), a[2]));
  case Length:
    if (!x.isIndexed() && !x.is(Undefined, String, Listing, Dict))
      return refuse("length", x);
    return Value::ofInteger(x.is(Undefined) ? 0
                            : x.is(Dict)    ? x.size / 2
                                            : x.size);
  case Items:
    return share(Generator, x.is(Undefined) ? Value() : viewDict(x, -1));
  case DictView:
    return viewDict(x, y.isWhole() ? y.integer : -1);
  case Get:
    if (!x.is(Dict) || y.is(List, Dict))
      return refuse("get", x.is(Dict) ? y : x);
    if (Value *found = find(x, y))
      return *found;
    return a[2];
  case ToString:
    return toString(x);
  case ToJson: {
    JsonStyle style = {y.isTrue(), a[4].isTrue(),
                       a[2].is(None) ? Value() : a[2]};
    if (!style.indent.is(Undefined, String))
      style.indent = calculate(Multiply, makeString(" "), a[2]);
    if (a[3].is(List, Tuple) && a[3].size == 2) {
      style.comma = a[3].items[0];
      style.colon = a[3].items[1];
    }
    Vector<Char> chars(arena);
    printJson(x, style, chars);
    return makeString(chars);
  }
  case ToInteger:
  case ToFloat:
    return toNumber(x, builtin == ToFloat ? Float : Integer, y);
  case Default:
    return x.is(Undefined) || (a[2].isTrue() && !x.isTrue()) ? y : x;
  case Safe:
    x = toString(x);
    x.isMarkup = true;
    return x;
  case Escape:
    return escape(x);
  case MakeDict:
    return makeDict(x, y);
  case MakeNamespace:
    return x.is(Dict) ? share(Namespace, x) : refuse("namespace", x);
  case MakeFunction:
    return {Function};
  case MakeRange:
    return makeRange(iterate(x));
  case FormatTime:
    return x.is(String) ? formatTime(x) : refuse("strftime_now", x);
  default:
    return fail("", toString(x));
  }
}

} // namespace qfuse::text
