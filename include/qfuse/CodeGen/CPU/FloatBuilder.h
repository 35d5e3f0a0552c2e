//===- FloatBuilder.h - Arithmetic on vectors of floats -------------------===//

#ifndef QFUSE_CODEGEN_CPU_FLOATBUILDER_H
#define QFUSE_CODEGEN_CPU_FLOATBUILDER_H

#include "qfuse/CodeGen/Common/MathBuilder.h"
#include "qfuse/Target/Target.h"

namespace qfuse {

class FloatBuilder : public MathBuilder {
public:
  FloatBuilder(mlir::Location loc, const InstructionSet &isa)
      : MathBuilder(loc), isa(isa) {}

  const InstructionSet &isa;

  mlir::VectorType floats(int64_t count) {
    return mlir::VectorType::get(count, getF32Type());
  }
  Value broadcast(Value scalar, int64_t count);

  /// `count` floats of a memref.
  Value read(Value memory, mlir::ValueRange at, int64_t count);
  void write(Value vector, Value memory, mlir::ValueRange at);
  /// Builds `body` for each register's worth of `size`, and for what is left.
  void forEachVector(int64_t size, Values &carried,
                     function_ref<void(Value at, int64_t count)> body);
  void forEachVector(int64_t size, function_ref<void(Value, int64_t)> body);
  /// Likewise, and adds up all lanes of what it gives.
  Value sumOver(int64_t size, function_ref<Value(Value, int64_t)> term);

  /// Of all lanes, as a scalar.
  Value sum(Value vector);
  Value largest(Value vector);

  std::pair<Value, Value> cosAndSin(Value angles) override;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_FLOATBUILDER_H
