//===- Values.cpp - Making, comparing and looking into values -------------===//

#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

using enum Kind;

bool Value::isTrue() const {
  if (isNumber())
    return toDouble() != 0;
  if (isIndexed() || is(String, Listing, Dict))
    return size > 0;
  return !is(Undefined, None);
}

bool Value::isAmong(const char *words) const {
  for (; is(String) && *words; words += *words == ' ') {
    int64_t at = 0;
    bool isSame = true;
    for (; *words && *words != ' '; ++words, ++at)
      isSame &= at < size && codeOf(chars[at]) == uint8_t(*words);
    if (isSame && at == size)
      return true;
  }
  return false;
}

Values::Descent::Descent(Values &values) : values(values) {
  constexpr int kMaxDepth = 64;
  values.arena.spend(1);
  if (++values.depth > kMaxDepth)
    values.fail("values are nested over 64 deep");
}

// A character follows each string, so that `concatenate` can look past its end.
Value Values::makeString(Vector<Char> &chars) {
  static Char nothing = 0;
  chars.push(0);
  if (!arena.spend(chars.size / 8))
    return {String, false, 0, {.chars = &nothing}};
  return {String, false, int32_t(chars.size - 1), {.chars = chars.data}};
}

Value Values::makeString(Bytes text, Char origin) {
  Vector<Char> chars(arena);
  chars.reserve(text.size + 1);
  for (int64_t at = 0; at < text.size;)
    chars.push(readCharacter(text, at) | origin);
  return makeString(chars);
}

Value Values::share(Kind kind, Value items) {
  auto *shared = static_cast<Shared *>(arena.allocate(sizeof(Shared)));
  if (!shared)
    return {};
  *shared = {Vector<Value>(arena)};
  shared->items.append(items.items, items.size);
  return {kind, false, 0, {.shared = shared}};
}

Value Values::fail(const char *before, Value subject, const char *after) {
  Vector<uint8_t> text(arena);
  text.append(before, Bytes::of(before).size);
  encode(subject, text);
  text.append(after, Bytes::of(after).size);
  arena.fail(terminate(text));
  return {};
}

Value Values::refuse(const char *action, Value value) {
  static constexpr char kNames[][24] = {"an undefined value",
                                        "none",
                                        "a boolean",
                                        "an integer",
                                        "a float",
                                        "a huge integer",
                                        "a string",
                                        "a list",
                                        "a tuple",
                                        "a range",
                                        "a dictionary's view",
                                        "a generator",
                                        "a dictionary",
                                        "a namespace",
                                        "a loop",
                                        "a macro",
                                        "a function"};
  if (value.is(Undefined) && value.size > 0)
    return fail("'", value, "' is undefined");
  return fail(action, makeString(" does not take "), kNames[int(value.kind)]);
}

Value Values::iterate(Value value) {
  if (value.isIndexed() || value.is(Listing))
    return value.as(List);
  Vector<Value> items(arena);
  if (value.is(Generator)) {
    items = value.shared->items;
    value.shared->items = Vector<Value>(arena);
  } else if (value.is(String)) {
    value.isMarkup = false;
    for (int64_t at = 0; at < value.size && arena.spend(1); ++at)
      items.push(value.cut(at, at + 1));
  } else if (value.is(Dict)) {
    for (int64_t at = 0; at < value.size && arena.spend(1); at += 2)
      items.push(value.items[at]);
  } else if (!value.is(Undefined)) {
    refuse("iteration", value);
  }
  return collect(items);
}

Value *Values::find(Value dict, Value key) {
  if (dict.is(Namespace))
    dict = collect(dict.shared->items);
  for (int64_t at = 0; at + 1 < dict.size && !arena.problem; at += 2)
    if (areEqual(dict.items[at], key))
      return &dict.items[at + 1];
  return nullptr;
}

void Values::put(Vector<Value> &pairs, Value key, Value value) {
  if (key.is(List, Dict))
    refuse("a key", key);
  Value pair[] = {key, value};
  if (Value *found = find(collect(pairs), key))
    *found = value;
  else
    pairs.append(pair, 2);
}

bool Values::areEqual(Value a, Value b) {
  Descent descent(*this);
  if (a.isNumber() && b.isNumber())
    return compare(a, b) == 0;
  if (!descent || a.kind != b.kind || a.is(Undefined, None))
    return a.kind == b.kind;
  if (a.is(Listing, Function))
    refuse("a comparison", a);
  if (a.size != b.size)
    return false;
  if (a.is(String, Huge))
    return compare(a.as(String), b.as(String)) == 0;
  if (a.is(Macro))
    return a.integer == b.integer;
  if (a.is(Generator, Namespace, Loop))
    return a.shared == b.shared;
  for (int64_t at = 0; at < a.size && descent; ++at) {
    Value *other = a.is(Dict) ? find(b, a.items[at++]) : &b.items[at];
    if (!other || !areEqual(a.items[at], *other))
      return false;
  }
  return true;
}

int Values::compare(Value a, Value b) {
  auto order = [](auto x, auto y) {
    return x < y ? -1 : x > y ? 1 : x == y ? 0 : kUnordered;
  };
  if (a.isWhole() && b.isWhole())
    return order(a.integer, b.integer);
  if (a.isNumber() && b.isNumber())
    return order(a.toDouble(), b.toDouble());
  Descent descent(*this);
  if (a.kind != b.kind || !a.is(String, List, Tuple))
    refuse("this ordering", a.isNumber() || a.is(String) ? b : a);
  for (int64_t at = 0; descent && at < a.size && at < b.size; ++at) {
    if (a.is(String) && codeOf(a.chars[at]) != codeOf(b.chars[at]))
      return order(codeOf(a.chars[at]), codeOf(b.chars[at]));
    if (!a.is(String) && !areEqual(a.items[at], b.items[at]))
      return compare(a.items[at], b.items[at]);
    arena.spend(at % 8 == 7);
  }
  return order(a.size, b.size);
}

static Value nameUndefined(Value name) {
  return name.is(String) ? name.as(Undefined) : Value();
}

Value Values::readLoop(const Shared &loop, Value name) {
  int64_t index = loop.taken - 1, size = loop.items.size;
  const struct {
    const char *name;
    Value value;
  } fields[] = {{"index0", Value::ofInteger(index)},
                {"index", Value::ofInteger(index + 1)},
                {"first", Value::ofBool(index == 0)},
                {"last", Value::ofBool(index == size - 1)},
                {"length", Value::ofInteger(size)},
                {"revindex", Value::ofInteger(size - index)},
                {"revindex0", Value::ofInteger(size - index - 1)},
                {"depth", Value::ofInteger(1)},
                {"depth0", Value::ofInteger(0)}};
  for (const auto &field : fields)
    if (name.isAmong(field.name))
      return field.value;
  if (name.isAmong("previtem") && index > 0)
    return loop.items[index - 1];
  if (name.isAmong("nextitem") && index + 1 < size)
    return loop.items[index + 1];
  return nameUndefined(name);
}

/// Python's own attributes, which come before a dictionary's keys.
Value Values::findAttribute(Value object, Value name) {
  if (object.is(Undefined))
    return refuse("a lookup", object);
  if (object.is(Loop))
    return readLoop(*object.shared, name);
  if (Value *found = object.is(Namespace) ? find(object, name) : nullptr)
    return *found;
  const char *methods =
      object.is(Dict)     ? "items keys values get copy fromkeys"
      : object.is(List)   ? "copy count index"
      : object.is(Tuple)  ? "count index"
      : object.is(String) ? "capitalize center count encode endswith find "
                            "format index join lower lstrip partition replace "
                            "rstrip split splitlines startswith strip title "
                            "translate upper"
                          : "";
  return name.isAmong(methods) ? Value{Function} : nameUndefined(name);
}

Value Values::getAttribute(Value object, Value name) {
  Value own = findAttribute(object, name);
  // The sandbox makes the methods that would change a dictionary undefined.
  if (!object.is(Dict) || own.is(Function) ||
      name.isAmong("pop update clear popitem setdefault"))
    return own;
  Value *found = find(object, name);
  return found ? *found : own;
}

Value Values::getItem(Value object, Value key) {
  if (Value *found = object.is(Dict) ? find(object, key) : nullptr)
    return *found;
  if (!key.isWhole() || !(object.isIndexed() || object.is(String)))
    return findAttribute(object, key);
  int64_t at = key.integer + (key.integer < 0 ? object.size : 0);
  if (at < 0 || at >= object.size)
    return {};
  return object.is(String) ? object.cut(at, at + 1) : object.items[at];
}

} // namespace qfuse::text
