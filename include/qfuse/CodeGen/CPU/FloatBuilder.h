//===- FloatBuilder.h - Arithmetic on vectors of floats -------------------===//

#ifndef QFUSE_CODEGEN_CPU_FLOATBUILDER_H
#define QFUSE_CODEGEN_CPU_FLOATBUILDER_H

#include "qfuse/CodeGen/Common/MemoryBuilder.h"
#include "qfuse/Target/Target.h"

namespace qfuse {

/// Upstream's approximations of `math` ops round with floor and fuse with fma,
/// which on a baseline CPU are calls of libm. These need neither.
class FloatBuilder : public MemoryBuilder {
public:
  FloatBuilder(mlir::Location loc, const InstructionSet &isa)
      : MemoryBuilder(loc, loc.getContext()), isa(isa) {}

  const InstructionSet &isa;

  mlir::VectorType floats(int64_t count) {
    return mlir::VectorType::get(count, getF32Type());
  }
  /// A constant of `like`'s type.
  Value like(Value like, double value) { return splat(like.getType(), value); }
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

  Value plus(Value a, Value b);
  Value minus(Value a, Value b);
  Value times(Value a, Value b);
  Value over(Value a, Value b);
  /// a * b + c.
  Value fma(Value a, Value b, Value c);
  /// These keep a NaN in `a`.
  Value atLeast(Value a, Value bound);
  Value noMoreThan(Value a, Value bound);
  Value isBelow(Value a, Value b);
  /// Of all lanes, as a scalar.
  Value sum(Value vector);
  Value largest(Value vector);

  Value invertRoot(Value x);
  /// For x up to 89. It is exactly 0 below `lowest`, which is at least -86.
  Value exp(Value x, double lowest);
  /// For a positive x that is normal and finite.
  Value log(Value x);
  std::pair<Value, Value> cosAndSin(Value angles);

  /// Lowest power first.
  Value polynomial(Value x, ArrayRef<double> coefficients);
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_FLOATBUILDER_H
