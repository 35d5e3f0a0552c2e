//===- Json.cpp - Reading messages ----------------------------------------===//

#include "qfuse/Runtime/Text/Decimal.h"
#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

/// Some templates spell a control token from a role, as in `<|user|>`. Any
/// other role is text like the rest of a message.
static constexpr char kTrustedRoles[] =
    "system user assistant tool developer function ipython model observation";

struct Values::JsonParser {
  uint8_t peek() const { return at < text.size ? text.data[at] : 0; }
  bool take(const char *word);
  Value expect(const char *what);
  uint32_t readHex();
  uint32_t readEscape();
  Value readString();
  Value readNumber();
  Value readItems(bool isObject);
  Value readValue();

  Values &values;
  Bytes text;
  Char origin;
  int64_t at = 0;
};

/// Also skips the spaces before it.
bool Values::JsonParser::take(const char *word) {
  while (peek() == ' ' || peek() == '\n' || peek() == '\r' || peek() == '\t')
    ++at;
  if (!text.from(at).startsWith(Bytes::of(word)))
    return false;
  at += Bytes::of(word).size;
  return true;
}

Value Values::JsonParser::expect(const char *what) {
  return values.fail("invalid JSON at byte ",
                     values.toString(Value::ofInteger(at)), what);
}

uint32_t Values::JsonParser::readHex() {
  uint32_t code = 0;
  for (int count = 0; count < 4; ++count, ++at) {
    uint8_t digit = peek() - '0', letter = (peek() | ' ') - 'a';
    if (digit > 9 && letter > 5)
      return expect(": expected four hexadecimal digits").size;
    code = 16 * code + (digit <= 9 ? digit : 10 + letter);
  }
  return code;
}

uint32_t Values::JsonParser::readEscape() {
  for (const char *pair = "\"\"\\\\//b\bf\fn\nr\rt\t"; *pair; pair += 2)
    if (peek() == uint8_t(pair[0])) {
      ++at;
      return pair[1];
    }
  if (peek() != 'u')
    return expect(": expected an escape").size;
  ++at;
  uint32_t high = readHex() - 0xD800;
  if (high >= 0x800)
    return high + 0xD800;
  uint32_t low = 0x400;
  if (high < 0x400 && peek() == '\\' && take("\\u"))
    low = readHex() - 0xDC00;
  if (low >= 0x400)
    expect(": half of a surrogate pair is no character");
  return 0x10000 + (high << 10) + low;
}

/// After the opening quote.
Value Values::JsonParser::readString() {
  Vector<Char> chars(values.arena);
  for (Char bit = origin; !values.arena.problem;) {
    uint8_t next = peek();
    if (next < ' ')
      return expect(": expected the string's end, or an escape");
    at += next == '"' || next == '\\' || next == kOwnMark;
    if (next == '"')
      break;
    if (next == kOwnMark)
      bit ^= origin;
    else
      chars.push((next == '\\' ? readEscape() : readCharacter(text, at)) | bit);
  }
  return values.makeString(chars);
}

Value Values::JsonParser::readNumber() {
  int64_t start = at, whole = 0, sign = take("-") ? -1 : 1;
  bool isHuge = false;
  auto isDigit = [&] { return uint8_t(peek() - '0') <= 9; };
  if (!isDigit())
    return expect(": expected a value");
  for (; isDigit(); ++at) {
    isHuge |= whole > INT64_MAX / 10 ||
              __builtin_add_overflow(10 * whole, peek() - '0', &whole);
    whole = isHuge ? 0 : whole;
  }
  if (peek() != '.' && (peek() | ' ') != 'e')
    return isHuge ? values.makeString(text.slice(start, at)).as(Kind::Huge)
                  : Value::ofInteger(sign * whole);
  while (isDigit() || peek() == '.' || peek() == '+' || peek() == '-' ||
         (peek() | ' ') == 'e')
    ++at;
  double real = 0;
  if (!values.arena.spend(kDecimalSteps) ||
      !parseDouble(text.slice(start, at), real))
    return expect(": expected a number");
  return Value::ofFloat(real);
}

Value Values::JsonParser::readItems(bool isObject) {
  Descent descent(values);
  Vector<Value> items(values.arena);
  for (bool isFirst = true; descent && !take(isObject ? "}" : "]");
       isFirst = false) {
    if (!isFirst && !take(","))
      return expect(": expected a comma, or the end of the items");
    if (!isObject) {
      items.push(readValue());
      continue;
    }
    Value key = take("\"") ? readString() : expect(": expected a key");
    Value value = take(":") ? readValue() : expect(": expected a colon");
    if (key.isAmong("role") && value.isAmong(kTrustedRoles))
      for (int64_t index = 0; index < value.size; ++index)
        value.chars[index] &= ~kForeign;
    values.put(items, key, value);
  }
  return collect(items, isObject ? Kind::Dict : Kind::List);
}

Value Values::JsonParser::readValue() {
  if (take("\""))
    return readString();
  if (bool isObject = take("{"); isObject || take("["))
    return readItems(isObject);
  if (bool truth = take("true"); truth || take("false"))
    return Value::ofBool(truth);
  return take("null") ? Value{Kind::None} : readNumber();
}

Value Values::parseJson(Bytes text, Char origin) {
  JsonParser parser{*this, text, origin};
  parser.take("\xEF\xBB\xBF");
  Value value = parser.readValue();
  parser.take("");
  return parser.at == text.size ? value : parser.expect(": expected the end");
}

} // namespace qfuse::text
