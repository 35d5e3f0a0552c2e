//===- Machine.h - Running a template's bytecode --------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_MACHINE_H
#define QFUSE_RUNTIME_TEXT_MACHINE_H

#include "qfuse/Runtime/Text/Values.h"

namespace qfuse::text {

/// Serves for one prompt. Its arena has any problem.
class Machine : public Values {
public:
  /// The bounds on memory and steps grow with the size of the JSON.
  Machine(const Tables &tables, int64_t inputBytes, runtime::LocalTime now);

  /// These take JSON: a list of objects; and an object, or nothing.
  Value readMessages(Bytes json);
  Value readVariables(Bytes json);
  /// `startsAnswer` is `add_generation_prompt`, unless the variables have that.
  void render(Value messages, Value variables, bool startsAnswer);

  /// The prompt, and for each of its bytes whether it came from outside.
  Vector<uint8_t> text{arena}, isForeign{arena};
  /// The template's line that failed; 0 if the input did.
  int line = 0;

private:
  struct Variable {
    int32_t name;
    Value value;
  };
  /// A call of a macro.
  struct Frame {
    uint32_t returnTo;
    /// The sizes of `scopes` and `output` before it.
    int64_t scopeCount, outputSize;
    Value arguments, named;
    /// How many parameters have been bound, and how many of those by name.
    int64_t bound, boundByName;
  };

  Value pop() { return stack.size > 0 ? stack[--stack.size] : Value(); }
  Value getConstant(int32_t index) const;
  Variable *findLocal(int32_t name, int64_t firstScope) const;
  Value load(int32_t name);
  void store(int32_t name, Value value);
  void leaveScopes(int64_t count);
  Value takeOutput(int64_t from);
  void collectFromStack(Kind kind, int64_t count);
  void stepLoop(Instruction instruction);
  void stepCall(Instruction instruction);
  void step(Instruction instruction);

  uint32_t next = 0;
  Value constants;
  /// The template's variables, as a dictionary's keys and values.
  Vector<Value> context{arena};
  Vector<Value> stack{arena};
  /// Those of the top level, by name; and the others in order. A name of -1
  /// marks one that is not set.
  Vector<Variable> globals{arena}, locals{arena};
  /// Where each scope starts among the locals.
  Vector<int64_t> scopes{arena};
  Vector<Frame> frames{arena};
  Vector<Char> output{arena};
};

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_MACHINE_H
