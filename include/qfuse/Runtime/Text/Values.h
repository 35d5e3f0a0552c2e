//===- Values.h - A template's values, as Python's behave -----------------===//
//
// A template writes one string, in which its own control tokens and a user's
// spelling of them would look alike. So each character carries a bit that says
// whether it came from outside, through whatever is done to it.
//
// After a failure, every function here still returns some value.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_VALUES_H
#define QFUSE_RUNTIME_TEXT_VALUES_H

#include "qfuse/ABI/Bytecode.h"
#include "qfuse/Runtime/Text/Tables.h"

namespace qfuse::text {

/// A code point, and kForeign.
using Char = uint32_t;
constexpr Char kForeign = Char(1) << 31;
inline uint32_t codeOf(Char character) { return character & ~kForeign; }

/// In JSON that the runtime itself has written, this byte starts and ends a
/// control token that the model made. It is never part of UTF-8.
constexpr uint8_t kOwnMark = 0xFF;

struct Value {
  static Value ofInteger(int64_t number, Kind kind = Kind::Integer) {
    return {kind, false, 0, {number}};
  }
  static Value ofBool(bool truth) { return ofInteger(truth, Kind::Bool); }
  static Value ofFloat(double number) {
    return {Kind::Float, false, 0, {.real = number}};
  }

  template <typename... Kinds>
  bool is(Kinds... kinds) const {
    return maskOf(kinds...) >> int(kind) & 1;
  }
  bool isWhole() const { return is(Kind::Bool, Kind::Integer); }
  bool isNumber() const { return isWhole() || is(Kind::Float); }
  bool isIndexed() const { return is(Kind::List, Kind::Tuple, Kind::Numbers); }
  bool isTrue() const;
  double toDouble() const { return is(Kind::Float) ? real : double(integer); }
  Value as(Kind other) const {
    Value result = *this;
    result.kind = other;
    return result;
  }
  /// Part of a string.
  Value cut(int64_t from, int64_t to) const {
    return {
        Kind::String, isMarkup, int32_t(to - from), {.chars = chars + from}};
  }
  /// Whether it is a string, and among the `words` that spaces separate.
  bool isAmong(const char *words) const;

  Kind kind = Kind::Undefined;
  /// Whether `safe` has made it one of Jinja's `Markup`.
  bool isMarkup = false;
  /// The characters, or the items. A dictionary's keys and values take turns.
  int32_t size = 0;
  union {
    int64_t integer = 0;
    double real;
    /// Also a huge integer's digits, and the name of what is undefined.
    Char *chars;
    Value *items;
    /// What changes in place: a namespace's keys and values, the items that a
    /// generator has left, and a loop's items.
    struct Shared *shared;
  };
};

struct Shared {
  Vector<Value> items;
  /// For a loop: the items that it has taken, and those that it has kept.
  int64_t taken = 0, kept = 0;
};

class Values {
public:
  Values(const Tables &tables, int64_t bytes, int64_t steps,
         runtime::LocalTime now)
      : arena(bytes, steps), tables(tables), now(now) {}

  // In Values.cpp.
  Value makeString(Vector<Char> &chars);
  Value makeString(Bytes text, Char origin = 0);
  Value makeString(const char *text) { return makeString(Bytes::of(text)); }
  static Value collect(const Vector<Value> &items, Kind kind = Kind::List) {
    return {kind, false, int32_t(items.size), {.items = items.data}};
  }
  Value share(Kind kind, Value items);
  /// Records "BEFORE SUBJECT AFTER" as the problem. The subject is a string.
  Value fail(const char *before, Value subject = {}, const char *after = "");
  /// Says that `action` does not take this kind of value.
  Value refuse(const char *action, Value value);
  /// The items that a loop would take, as a list.
  Value iterate(Value value);
  /// Null if a dictionary or a namespace lacks the key.
  Value *find(Value dict, Value key);
  void put(Vector<Value> &pairs, Value key, Value value);
  bool areEqual(Value a, Value b);
  /// Less than, equal to or greater than 0; kUnordered for a NaN.
  static constexpr int kUnordered = 2;
  int compare(Value a, Value b);
  Value getAttribute(Value object, Value name);
  Value getItem(Value object, Value key);

  // In Json.cpp. The strings of JSON whose `origin` is kForeign get that bit.
  Value parseJson(Bytes text, Char origin);

  // In Printing.cpp.
  struct JsonStyle {
    bool isAscii = false, sortsKeys = false;
    /// Strings, or undefined for Python's defaults.
    Value indent, comma, colon;
  };
  void print(Value value, Vector<Char> &out);
  void printJson(Value value, const JsonStyle &style, Vector<Char> &out,
                 int level = 0);
  Value toString(Value value);
  Value escape(Value value);
  void encode(Value string, Vector<uint8_t> &out);

  // In Builtins.cpp.
  Value apply(Builtin builtin, const Value *a);

  Arena arena;

protected:
  /// Counts one more level of recursion while it lives.
  struct Descent {
    explicit Descent(Values &values);
    ~Descent() { --values.depth; }
    /// Whether to go on.
    explicit operator bool() const { return !values.arena.problem; }
    Values &values;
  };

  const Tables &tables;

private:
  struct JsonParser;

  Value findAttribute(Value object, Value name);
  Value readLoop(const Shared &loop, Value name);

  void write(const char *text, Vector<Char> &out);
  void represent(Value value, Vector<Char> &out);
  void quoteForPython(Value string, Vector<Char> &out);
  void quoteForJson(Value string, bool isAscii, Vector<Char> &out);

  // In Operators.cpp.
  Value concatenate(Value a, Value b);
  Value add(Value a, Value b);
  Value repeat(Value sequence, int64_t times);
  Value calculate(Builtin builtin, Value a, Value b);
  bool contains(Value whole, Value part);
  Value slice(Value sequence, Value start, Value stop, Value step);

  // In Strings.cpp.
  Value applyToString(Builtin builtin, const Value *a);
  int64_t findText(Value text, Value part, int64_t from, int step = 1);
  Value changeCase(Builtin builtin, Value text);
  Value strip(Value text, Value set, int64_t ends);
  Value split(Value text, Value separator, int64_t most, bool isFromEnd);
  Value replace(Value text, Value old, Value fresh, int64_t most);
  Value format(Value text, Value arguments);
  Value indent(Value text, Value width, bool first, bool blank);
  Value formatTime(Value pattern);

  // In Collections.cpp.
  Value applyToItems(Builtin builtin, const Value *a);
  Value join(Value items, Value separator);
  Value follow(Value item, Value path, Value fallback = {});
  Value listKeys(Value items, Value path, bool keepsCase);
  Value sort(Value items, Value keys, bool reverses);
  Value viewDict(Value dict, int64_t part);
  Value applyWith(Value builtin, Value subject, Value arguments);

  Value toNumber(Value value, Kind kind, Value fallback);
  Value makeDict(Value first, Value second);
  Value makeRange(Value arguments);

  runtime::LocalTime now;
  int depth = 0;
};

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_VALUES_H
