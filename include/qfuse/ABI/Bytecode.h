//===- Bytecode.h - What a chat template compiles to ----------------------===//
//
// The machine has a stack of values, scopes of variables, and the output so
// far. A name is the number of a constant. A jump counts from the next
// instruction.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_ABI_BYTECODE_H
#define QFUSE_ABI_BYTECODE_H

#include "qfuse/ABI/TextTables.h"

namespace qfuse::text {

/// Python's types, as far as a template can tell them apart.
enum class Kind : uint8_t {
  Undefined,
  None,
  Bool,
  Integer,
  Float,
  /// An integer of over 64 bits, which can only be printed.
  Huge,
  String,
  List,
  Tuple,
  /// What `range` gives, and what a dictionary's `items`, `keys` and `values`
  /// do.
  Numbers,
  Listing,
  /// What `select` and its kin give. It is always true, and has no length.
  Generator,
  Dict,
  Namespace,
  Loop,
  Macro,
  /// A method or a global function that is named and not called.
  Function,
};

template <typename... Kinds>
constexpr int32_t maskOf(Kinds... kinds) {
  return (0 | ... | (1 << int(kinds)));
}

/// The compiler puts each one's arguments in order, and fills in the defaults.
/// Text/Builtins.cpp has their signatures.
enum class Builtin : uint8_t {
  // Operators.
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Modulo,
  Negate,
  Concatenate,
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Greater,
  GreaterOrEqual,
  In,
  Not,
  Item,
  Attribute,
  Slice,
  // Tests.
  IsKind,
  IsSame,
  HasRemainder,
  // Of strings.
  Lower,
  Upper,
  Capitalize,
  Title,
  Strip,
  Split,
  Replace,
  HasAffix,
  Find,
  Format,
  Indent,
  JoinWith,
  // Of collections.
  Length,
  ToList,
  First,
  Last,
  Reverse,
  Join,
  Sum,
  Sort,
  SortDict,
  Extreme,
  Unique,
  Select,
  Map,
  Pluck,
  Items,
  DictView,
  Get,
  // Others.
  ToString,
  ToJson,
  ToInteger,
  ToFloat,
  Absolute,
  Default,
  Safe,
  Escape,
  MakeDict,
  MakeNamespace,
  MakeFunction,
  MakeRange,
  FormatTime,
  Raise,
};
constexpr int kMaxArguments = 6;

enum class Op : uint8_t {
  /// Push the constant, the operand itself, and Jinja's undefined.
  Constant,
  Integer,
  Undefined,
  Pop,
  /// By name. `SetField` takes a value, and above it a namespace.
  Load,
  Store,
  SetField,
  /// Makes a collection of the Kind in `count` from so many values.
  Collect,
  /// Pushes a sequence's items, the first one last. It must have so many.
  Unpack,
  /// Applies that Builtin to `count` values.
  Apply,
  Jump,
  JumpUnless,
  /// These keep the value if they jump.
  And,
  Or,
  Write,
  /// The second takes back what was written since the first, as a string.
  StartCapture,
  EndCapture,
  /// Of a scope.
  Enter,
  Leave,
  /// Turns a value into a loop.
  Iterate,
  /// Pushes the loop's next item and then the loop again, or else jumps.
  Next,
  /// Takes a condition, and removes the loop's item if that is false.
  Keep,
  /// Starts a loop again, over the items that it has kept.
  Restart,
  /// Pushes the macro that follows, and jumps over it.
  Macro,
  /// Takes a macro, a tuple of arguments and a dictionary of named ones.
  Call,
  /// Binds the next parameter, and pushes whether the call left it out.
  Bind,
  /// Fails if the call gave more than was bound.
  CheckBound,
  Return,
  /// The compiler turns these into jumps.
  Break,
  Continue,
};

struct Instruction {
  Op op;
  uint8_t count;
  /// In the template, for messages.
  uint16_t line;
  int32_t operand;
};

} // namespace qfuse::text

#endif // QFUSE_ABI_BYTECODE_H
