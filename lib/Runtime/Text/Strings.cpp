//===- Strings.cpp - The filters and methods of strings -------------------===//

#include "qfuse/Runtime/Text/Decimal.h"
#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

using enum Kind;

static bool isLineEnd(uint32_t code) {
  return code - '\n' < 4 || code - 0x1C < 3 || code == 0x85 ||
         code - 0x2028 < 2;
}

/// As Python's `isspace`.
static bool isBlank(Char character) {
  uint32_t code = codeOf(character);
  return isLineEnd(code) || code == ' ' || code == '\t' || code == 0x1F ||
         code == 0xA0 || code == 0x1680 || code - 0x2000 < 11 ||
         code == 0x202F || code == 0x205F || code == 0x3000;
}

/// The first place that has `part`, going by `step`; or -1.
int64_t Values::findText(Value text, Value part, int64_t from, int step) {
  for (; from >= 0 && from + part.size <= text.size; from += step) {
    int64_t same = 0;
    while (same < part.size &&
           codeOf(text.chars[from + same]) == codeOf(part.chars[same]))
      ++same;
    if (!arena.spend(same / 8 + (from % 8 == 0)))
      break;
    if (same == part.size)
      return from;
  }
  return -1;
}

Value Values::changeCase(Builtin builtin, Value text) {
  constexpr uint32_t kSigma = 0x3A3, kFinalSigma = 0x3C2;
  const TemplateTables &own = tables.root.chatTemplate;
  auto has = [&](Table<Range> set, int64_t at) {
    return at >= 0 && at < text.size && arena.spend(1) &&
           tables.contains(set, codeOf(text.chars[at]));
  };
  auto isCasedBeside = [&](int64_t at, int step) {
    do
      at += step;
    while (has(own.caseIgnorable, at));
    return has(own.cased, at);
  };
  Vector<Char> chars(arena);
  Vector<uint8_t> key(arena);
  for (int64_t at = 0; at < text.size && arena.spend(1); ++at) {
    bool isInitial = builtin == Builtin::Title
                         ? !has(own.cased, at - 1)
                         : builtin == Builtin::Capitalize && at == 0;
    const Mapping &mapping = builtin == Builtin::Upper ? own.upper
                             : isInitial               ? own.title
                                                       : own.lower;
    Char origin = text.chars[at] & kForeign, code = codeOf(text.chars[at]);
    key.size = 0;
    appendCharacter(key, code);
    auto [size, value] = tables.findLongest(mapping.keys, Bytes::of(key));
    Bytes mapped =
        size > 0 ? tables.readMapped(mapping, value) : Bytes::of(key);
    if (&mapping == &own.lower && code == kSigma && isCasedBeside(at, -1) &&
        !isCasedBeside(at, 1))
      chars.push(kFinalSigma | origin);
    else
      for (int64_t next = 0; next < mapped.size;)
        chars.push(readCharacter(mapped, next) | origin);
  }
  Value result = makeString(chars);
  result.isMarkup = text.isMarkup;
  return result;
}

/// `ends` has 1 for the start, and 2 for the end.
Value Values::strip(Value text, Value set, int64_t ends) {
  if (!set.is(None, String))
    return refuse("strip", set);
  auto goes = [&](int64_t at) {
    return arena.spend(1) &&
           (set.is(None) ? isBlank(text.chars[at])
                         : findText(set, text.cut(at, at + 1), 0) >= 0);
  };
  int64_t from = 0, to = text.size;
  while (ends & 1 && from < to && goes(from))
    ++from;
  while (ends & 2 && from < to && goes(to - 1))
    --to;
  return text.cut(from, to);
}

Value Values::split(Value text, Value separator, int64_t most, bool isFromEnd) {
  if (!separator.is(None) && (!separator.is(String) || separator.size == 0))
    return fail("split takes a separator that is a string, and not empty");
  Vector<Value> parts(arena);
  for (; arena.spend(1); most -= most > 0) {
    int64_t at = -1, size = separator.size;
    if (separator.is(None)) {
      text = strip(text, separator, isFromEnd ? 2 : 1);
      if (text.size == 0)
        break;
      for (int64_t count = 0; at < 0 && count < text.size && arena.spend(1);
           ++count)
        if (int64_t own = isFromEnd ? text.size - 1 - count : count;
            isBlank(text.chars[own]))
          at = own;
      size = 1;
    } else {
      at = isFromEnd ? findText(text, separator, text.size - size, -1)
                     : findText(text, separator, 0);
    }
    if (at < 0 || most == 0) {
      parts.push(text);
      break;
    }
    Value before = text.cut(0, at), after = text.cut(at + size, text.size);
    parts.push(isFromEnd ? after : before);
    text = isFromEnd ? before : after;
  }
  return slice(collect(parts), {None}, {None},
               Value::ofInteger(isFromEnd ? -1 : 1));
}

Value Values::replace(Value text, Value old, Value fresh, int64_t most) {
  if (!old.is(String) || !fresh.is(String))
    return refuse("replace", old.is(String) ? fresh : old);
  Vector<Char> chars(arena);
  int64_t done = 0;
  for (int64_t from = 0, at = 0;
       most != 0 && (at = findText(text, old, from)) >= 0; most -= most > 0) {
    chars.append(text.chars + done, at - done);
    print(text.isMarkup ? escape(fresh) : fresh, chars);
    done = at + old.size;
    from = done + (old.size == 0);
  }
  chars.append(text.chars + done, text.size - done);
  Value result = makeString(chars);
  result.isMarkup = text.isMarkup;
  return result;
}

Value Values::format(Value text, Value arguments) {
  Vector<Char> chars(arena);
  auto peek = [&](int64_t at) {
    return at < text.size ? codeOf(text.chars[at]) : 0;
  };
  for (int64_t at = 0, next = 0; at < text.size && arena.spend(1); ++at) {
    bool isBrace = peek(at) == '{' || peek(at) == '}';
    if (!isBrace || peek(at + 1) == peek(at)) {
      chars.push(text.chars[at]);
      at += isBrace;
      continue;
    }
    bool opens = peek(at) == '{', isNumbered = peek(at + 1) - '0' <= 9;
    int64_t index = isNumbered ? peek(++at) - '0' : next++;
    if (!opens || peek(++at) != '}' || index >= arguments.size)
      return fail("qfuse takes only {} and {DIGIT} in format, each with an "
                  "argument");
    print(arguments.items[index], chars);
  }
  return makeString(chars);
}

Value Values::indent(Value text, Value width, bool first, bool blank) {
  Value margin = width.is(String)
                     ? width
                     : calculate(Builtin::Multiply, makeString(" "), width);
  Vector<Char> chars(arena);
  if (first)
    print(margin, chars);
  // Jinja adds a line feed before it cuts the lines.
  auto peek = [&](int64_t at) {
    return at < text.size ? codeOf(text.chars[at]) : '\n';
  };
  for (int64_t at = 0; at < text.size && arena.spend(1); ++at) {
    if (!isLineEnd(peek(at))) {
      chars.push(text.chars[at]);
      continue;
    }
    at += peek(at) == '\r' && peek(at + 1) == '\n';
    if (at == text.size)
      break;
    chars.push('\n');
    if (blank || !isLineEnd(peek(at + 1)))
      print(margin, chars);
  }
  return makeString(chars);
}

Value Values::formatTime(Value pattern) {
  static constexpr char kMonths[][10] = {
      "January", "February", "March",     "April",   "May",      "June",
      "July",    "August",   "September", "October", "November", "December"};
  static constexpr char kDays[][10] = {"Sunday",    "Monday",   "Tuesday",
                                       "Wednesday", "Thursday", "Friday",
                                       "Saturday"};
  const struct {
    uint32_t letter;
    int value;
  } numbers[] = {{'Y', now.year},  {'y', now.year % 100}, {'m', now.month},
                 {'d', now.day},   {'H', now.hour},       {'M', now.minute},
                 {'S', now.second}};
  Vector<Char> chars(arena);
  for (int64_t at = 0; at < pattern.size && arena.spend(1); ++at) {
    if (codeOf(pattern.chars[at]) != '%' || at + 1 == pattern.size) {
      chars.push(pattern.chars[at]);
      continue;
    }
    uint32_t letter = codeOf(pattern.chars[++at]);
    Vector<uint8_t> field(arena);
    for (auto [own, value] : numbers)
      if (own == letter)
        printInteger(value, field, 2);
    if ((letter | ' ') == 'a' || (letter | ' ') == 'b') {
      Bytes name =
          Bytes::of((letter | ' ') == 'a' ? kDays[now.weekday % 7]
                                          : kMonths[(now.month + 11) % 12]);
      field.append(name.data, letter & ' ' ? 3 : name.size);
    }
    if (letter == '%')
      field.push('%');
    if (field.size == 0)
      return fail("qfuse's strftime_now lacks ", pattern.cut(at - 1, at + 1));
    write(terminate(field), chars);
  }
  return makeString(chars);
}

Value Values::applyToString(Builtin builtin, const Value *a) {
  using enum Builtin;
  Value text = a[0];
  if (!text.is(String))
    return refuse("a method of strings", text);
  auto toCount = [&](Value count) {
    if (!count.isWhole() && !count.is(None))
      refuse("a count", count);
    return count.isWhole() ? count.integer : -1;
  };
  switch (builtin) {
  case Strip:
    return strip(text, a[1], toCount(a[2]));
  case Split:
    return split(text, a[1], toCount(a[2]), a[3].isTrue());
  case Replace:
    if (a[4].isTrue()) // The filter takes anything as a string.
      return replace(concatenate(text, makeString("")), toString(a[1]),
                     toString(a[2]), toCount(a[3]));
    return replace(text, a[1], a[2], toCount(a[3]));
  case HasAffix:
    for (int64_t index = 0; index < (a[1].is(Tuple) ? a[1].size : 1); ++index) {
      Value affix = a[1].is(Tuple) ? a[1].items[index] : a[1];
      if (!affix.is(String))
        return refuse("startswith or endswith", affix);
      int64_t from = a[2].isTrue() ? text.size - affix.size : 0;
      if (affix.size <= text.size &&
          areEqual(text.cut(from, from + affix.size), affix))
        return Value::ofBool(true);
    }
    return Value::ofBool(false);
  case Find:
    if (!a[1].is(String))
      return refuse("find", a[1]);
    return Value::ofInteger(
        a[2].isTrue() ? findText(text, a[1], text.size - a[1].size, -1)
                      : findText(text, a[1], 0));
  case Format:
    return format(text, iterate(a[1]));
  case Indent:
    return indent(text, a[1], a[2].isTrue(), a[3].isTrue());
  case JoinWith: {
    Value items = iterate(a[1]);
    for (int64_t at = 0; at < items.size; ++at)
      if (!items.items[at].is(String))
        return refuse("the method join", items.items[at]);
    return join(items, text);
  }
  default:
    return changeCase(builtin, text);
  }
}

} // namespace qfuse::text
