//===- Printing.cpp - Python's str, repr and json.dumps -------------------===//

#include "qfuse/Runtime/Text/Decimal.h"
#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

using enum Kind;

void Values::write(const char *text, Vector<Char> &out) {
  while (*text)
    out.push(*text++);
}

void Values::encode(Value string, Vector<uint8_t> &out) {
  for (int64_t at = 0; at < string.size; ++at)
    appendCharacter(out, codeOf(string.chars[at]));
}

static void writeHex(char letter, uint32_t code, int digits, Char origin,
                     Vector<Char> &out) {
  out.push('\\' | origin);
  out.push(letter | origin);
  while (digits-- > 0)
    out.push("0123456789abcdef"[code >> 4 * digits & 15] | origin);
}

/// Writes a character that is the first of one of the `pairs` as a backslash
/// and the second.
static bool writeShortEscape(Char character, const char *pairs,
                             Vector<Char> &out) {
  for (; *pairs; pairs += 2) {
    if (codeOf(character) != uint8_t(pairs[0]))
      continue;
    out.push('\\' | (character & kForeign));
    out.push(pairs[1] | (character & kForeign));
    return true;
  }
  return false;
}

void Values::quoteForPython(Value string, Vector<Char> &out) {
  bool isDouble =
      contains(string, makeString("'")) && !contains(string, makeString("\""));
  write(string.isMarkup ? "Markup(" : "", out);
  write(isDouble ? "\"" : "'", out);
  for (int64_t at = 0; at < string.size; ++at) {
    Char own = string.chars[at], code = codeOf(own);
    if (writeShortEscape(own, isDouble ? "\\\\\nn\rr\tt" : "\\\\\nn\rr\tt''",
                         out))
      continue;
    if (tables.contains(tables.root.chatTemplate.printable, code))
      out.push(own);
    else if (code < 0x100)
      writeHex('x', code, 2, own & kForeign, out);
    else
      writeHex(code < 0x10000 ? 'u' : 'U', code, code < 0x10000 ? 4 : 8,
               own & kForeign, out);
  }
  write(isDouble ? "\"" : "'", out);
  write(string.isMarkup ? ")" : "", out);
}

void Values::represent(Value value, Vector<Char> &out) {
  if (value.is(String))
    quoteForPython(value, out);
  else if (value.is(Undefined))
    write("Undefined", out);
  else
    print(value, out);
}

void Values::print(Value value, Vector<Char> &out) {
  Descent descent(*this);
  Vector<uint8_t> digits(arena);
  switch (value.kind) {
  case Undefined:
    return;
  case None:
    return write("None", out);
  case Bool:
    return write(value.integer ? "True" : "False", out);
  case Integer:
    printInteger(value.integer, digits);
    return write(terminate(digits), out);
  case Float:
    if (!__builtin_isfinite(value.real))
      return write(value.real > 0   ? "inf"
                   : value.real < 0 ? "-inf"
                                    : "nan",
                   out);
    if (arena.spend(kDecimalSteps))
      printDouble(value.real, digits);
    return write(terminate(digits), out);
  case Huge:
  case String:
    return out.append(value.chars, value.size);
  case List:
  case Tuple:
  case Dict:
    write(value.is(List) ? "[" : value.is(Tuple) ? "(" : "{", out);
    for (int64_t at = 0; at < value.size && descent; ++at) {
      write(at == 0 ? "" : value.is(Dict) && at % 2 ? ": " : ", ", out);
      represent(value.items[at], out);
    }
    return write(value.is(List)    ? "]"
                 : value.is(Dict)  ? "}"
                 : value.size == 1 ? ",)"
                                   : ")",
                 out);
  default: // Python would print an address or a type's name.
    refuse("printing", value);
  }
}

Value Values::toString(Value value) {
  if (value.is(String))
    return value;
  Vector<Char> chars(arena);
  print(value, chars);
  return makeString(chars);
}

Value Values::escape(Value value) {
  Value text = toString(value);
  if (text.isMarkup)
    return text;
  static constexpr const char *kEntities[] = {"&&amp;", "<&lt;", ">&gt;",
                                              "'&#39;", "\"&#34;"};
  Vector<Char> chars(arena);
  for (int64_t at = 0; at < text.size; ++at) {
    Char own = text.chars[at];
    const char *spelling = nullptr;
    for (const char *entity : kEntities)
      spelling = codeOf(own) == uint8_t(entity[0]) ? entity + 1 : spelling;
    if (!spelling)
      chars.push(own);
    while (spelling && *spelling)
      chars.push(*spelling++ | (own & kForeign));
  }
  text = makeString(chars);
  text.isMarkup = true;
  return text;
}

void Values::quoteForJson(Value string, bool isAscii, Vector<Char> &out) {
  out.push('"');
  for (int64_t at = 0; at < string.size; ++at) {
    Char own = string.chars[at], code = codeOf(own);
    if (writeShortEscape(own, "\"\"\\\\\nn\rr\tt\bb\ff", out))
      continue;
    if (code >= ' ' && (!isAscii || code <= '~')) {
      out.push(own);
      continue;
    }
    if (code >= 0x10000) {
      writeHex('u', 0xD800 + ((code - 0x10000) >> 10), 4, own & kForeign, out);
      code = 0xDC00 + code % 0x400;
    }
    writeHex('u', code, 4, own & kForeign, out);
  }
  out.push('"');
}

void Values::printJson(Value value, const JsonStyle &style, Vector<Char> &out,
                       int level) {
  Descent descent(*this);
  if (value.is(String))
    return quoteForJson(value, style.isAscii, out);
  if (value.is(None, Bool))
    return write(value.is(None)  ? "null"
                 : value.integer ? "true"
                                 : "false",
                 out);
  if (value.is(Float) && !__builtin_isfinite(value.real))
    return write(value.real > 0   ? "Infinity"
                 : value.real < 0 ? "-Infinity"
                                  : "NaN",
                 out);
  if (value.is(Integer, Huge, Float))
    return print(value, out);
  if (!value.is(List, Tuple, Dict))
    return (void)refuse("tojson", value);

  bool isDict = value.is(Dict), isIndented = style.indent.is(String);
  auto separate = [&](Value chosen, const char *usual) {
    chosen.is(String) ? print(chosen, out) : write(usual, out);
  };
  auto breakLine = [&](int steps) {
    write(isIndented ? "\n" : "", out);
    while (steps-- > 0)
      print(style.indent, out);
  };
  Value items = isDict ? viewDict(value, -1) : value;
  if (isDict && style.sortsKeys)
    items = sort(items, iterate(value), /*reverses=*/false);
  out.push(isDict ? '{' : '[');
  for (int64_t at = 0; at < items.size && descent; ++at) {
    Value item = items.items[at];
    if (at > 0)
      separate(style.comma, isIndented ? "," : ", ");
    breakLine(level + 1);
    if (isDict) {
      Value key = item.items[0];
      if (key.is(Tuple))
        refuse("a key of JSON", key);
      write(key.is(String) ? "" : "\"", out);
      printJson(key, style, out);
      write(key.is(String) ? "" : "\"", out);
      separate(style.colon, ": ");
    }
    printJson(isDict ? item.items[1] : item, style, out, level + 1);
  }
  if (items.size > 0)
    breakLine(level);
  out.push(isDict ? '}' : ']');
}

} // namespace qfuse::text
