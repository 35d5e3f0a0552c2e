//===- Operators.cpp - Arithmetic, joining and slicing --------------------===//

#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

using enum Kind;

// Templates build a prompt by `ns.text = ns.text + more`. So a long result gets
// spare room after it, and the first to append to it takes that in place.
Value Values::concatenate(Value a, Value b) {
  constexpr Char kSpare = UINT32_MAX;
  constexpr int64_t kLong = 256;
  int64_t room = 0, size = int64_t(a.size) + b.size;
  while (room < b.size && a.chars[a.size + room] == kSpare)
    ++room;
  a.isMarkup = false;
  if (arena.spend(room / 8) && room == b.size) {
    __builtin_memcpy(a.chars + a.size, b.chars, b.size * sizeof(Char));
    return a.cut(0, size);
  }
  Vector<Char> chars(arena);
  int64_t total = size < kLong ? size : size + size / 2;
  chars.reserve(total + 1);
  chars.append(a.chars, a.size);
  chars.append(b.chars, b.size);
  while (!arena.problem && chars.size < total)
    chars.push(kSpare);
  Value whole = makeString(chars);
  return arena.problem ? whole : whole.cut(0, size);
}

Value Values::add(Value a, Value b) {
  if (a.is(String) && b.is(String)) {
    bool isMarkup = a.isMarkup || b.isMarkup;
    Value sum =
        isMarkup ? concatenate(escape(a), escape(b)) : concatenate(a, b);
    sum.isMarkup = isMarkup;
    return sum;
  }
  if (a.kind != b.kind || !a.is(List, Tuple))
    return a.is(String, List) ? refuse("this addition", b)
                              : calculate(Builtin::Add, a, b);
  Vector<Value> items(arena);
  items.reserve(int64_t(a.size) + b.size);
  items.append(a.items, a.size);
  items.append(b.items, b.size);
  return collect(items, a.kind);
}

Value Values::repeat(Value sequence, int64_t times) {
  Vector<Char> chars(arena);
  Vector<Value> items(arena);
  for (; times > 0 && sequence.size > 0 && arena.spend(1); --times)
    if (sequence.is(String))
      chars.append(sequence.chars, sequence.size);
    else
      items.append(sequence.items, sequence.size);
  return sequence.is(String) ? makeString(chars)
                             : collect(items, sequence.kind);
}

static bool multiplyOverflows(int64_t a, int64_t b, int64_t &product) {
  product = int64_t(uint64_t(a) * uint64_t(b));
  return a == -1 ? b == INT64_MIN : a != 0 && product / a != b;
}

Value Values::calculate(Builtin builtin, Value a, Value b) {
  using enum Builtin;
  if (builtin == Multiply && a.is(String, List, Tuple) && b.isWhole())
    return repeat(a, b.integer);
  if (builtin == Multiply && b.is(String, List, Tuple) && a.isWhole())
    return repeat(b, a.integer);
  if (!a.isNumber() || !b.isNumber())
    return refuse("arithmetic", a.isNumber() ? b : a);
  bool isRounding = builtin == FloorDivide || builtin == Modulo;
  if ((isRounding || builtin == Divide) && !b.isTrue())
    return fail("a division by zero");
  if (!a.isWhole() || !b.isWhole() || builtin == Divide) {
    double x = a.toDouble(), y = b.toDouble();
    if (isRounding)
      return fail("qfuse takes only integers for // and %");
    return Value::ofFloat(builtin == Add        ? x + y
                          : builtin == Subtract ? x - y
                          : builtin == Multiply ? x * y
                                                : x / y);
  }
  int64_t x = a.integer, y = b.integer, result = 0;
  if (builtin == Add        ? __builtin_add_overflow(x, y, &result)
      : builtin == Subtract ? __builtin_sub_overflow(x, y, &result)
      : builtin == Multiply ? multiplyOverflows(x, y, result)
                            : x == INT64_MIN && y == -1)
    return fail("an integer takes over 64 bits");
  if (isRounding) {
    bool isBelow = x % y != 0 && (x < 0) != (y < 0);
    result = builtin == Modulo ? x % y + (isBelow ? y : 0) : x / y - isBelow;
  }
  return Value::ofInteger(result);
}

bool Values::contains(Value whole, Value part) {
  if (whole.is(String) ? !part.is(String)
                       : whole.is(Dict) && part.is(List, Dict))
    return refuse("this 'in'", part).isTrue();
  if (whole.is(String))
    return findText(whole, part, 0) >= 0;
  if (whole.is(Dict))
    return find(whole, part) != nullptr;
  Value items = iterate(whole);
  for (int64_t at = 0; at < items.size && !arena.problem; ++at) {
    if (!areEqual(items.items[at], part))
      continue;
    if (whole.is(Generator))
      whole.shared->items.append(items.items + at + 1, items.size - at - 1);
    return true;
  }
  return false;
}

Value Values::slice(Value sequence, Value start, Value stop, Value step) {
  if (!sequence.isIndexed() && !sequence.is(String))
    return refuse("a slice", sequence);
  const Value bounds[] = {start, stop, step};
  for (Value bound : bounds)
    if (!bound.isWhole() && !bound.is(None))
      return refuse("a slice's bound", bound);
  int64_t stride = step.is(None) ? 1 : step.integer, size = sequence.size;
  if (stride == 0)
    return fail("a slice's step is 0");
  int64_t low = stride > 0 ? 0 : -1, high = size + low;
  auto clamp = [&](Value bound, int64_t usual) {
    int64_t at = bound.integer + (bound.integer < 0 ? size : 0);
    return bound.is(None) ? usual : at < low ? low : at > high ? high : at;
  };
  int64_t from = clamp(start, stride > 0 ? low : high),
          to = clamp(stop, stride > 0 ? high : low);
  if (sequence.is(String) && stride == 1)
    return sequence.cut(from, to < from ? from : to);
  stride = stride > size ? size + 1 : stride < -size ? -size - 1 : stride;
  Vector<Char> chars(arena);
  Vector<Value> items(arena);
  for (; (stride > 0 ? from < to : from > to) && !arena.problem; from += stride)
    if (sequence.is(String))
      chars.push(sequence.chars[from]);
    else
      items.push(sequence.items[from]);
  return sequence.is(String) ? makeString(chars)
                             : collect(items, sequence.kind);
}

} // namespace qfuse::text
