//===- MathBuilder.h - Arithmetic on floats, with no library ----*- C++ -*-===//

#ifndef QFUSE_CODEGEN_COMMON_MATHBUILDER_H
#define QFUSE_CODEGEN_COMMON_MATHBUILDER_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "qfuse/ABI/CacheLayout.h"
#include "qfuse/CodeGen/Common/MemoryBuilder.h"

#include <numeric>

namespace qfuse {

/// Works on a CPU's vectors and on a GPU's scalars. Upstream's approximations
/// of `math` ops round with floor and fuse with fma, which on a baseline CPU
/// are calls of libm. These need neither.
class MathBuilder : public MemoryBuilder {
public:
  explicit MathBuilder(mlir::Location loc)
      : MemoryBuilder(loc, loc.getContext()) {}
  virtual ~MathBuilder() = default;

  /// A constant of `like`'s type.
  Value like(Value like, double value) { return splat(like.getType(), value); }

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

  Value invertRoot(Value x);
  /// For x up to 89. It is exactly 0 below `lowest`, which is at least -86.
  Value exp(Value x, double lowest);
  /// For a positive x that is normal and finite.
  Value log(Value x);
  virtual std::pair<Value, Value> cosAndSin(Value angles) = 0;
  /// The nearest f32 that the 16-bit type holds.
  virtual Value roundTo(Value x, mlir::FloatType half);

  /// Lowest power first.
  Value polynomial(Value x, ArrayRef<double> coefficients);
  /// The terms 1 / n! for n = `first`, `first + step` and so on.
  static SmallVector<double> taylorTerms(int first, int step, int count,
                                         bool alternates);
};

inline bool isHalfFloat(mlir::Type element) {
  return element.isF16() || element.isBF16();
}

/// What a scalar op of `arith` or `math` does. `hold` gives the type in which
/// a value of each element type is held; for floats of 16 bits that is f32.
/// Null if there is no such code.
mlir::Value buildFormulaOp(MathBuilder &b, mlir::Operation *op,
                           ArrayRef<mlir::Value> operands,
                           function_ref<mlir::Type(mlir::Type)> hold);

/// The op by which a formula's only result takes in each term, if lanes can do
/// that apart and be joined afterwards.
mlir::Operation *findCombiner(mlir::linalg::GenericOp op);

/// From here on, f16 rounds to infinity.
constexpr double kF16Limit = 65520;

/// An int8 cache holds its keys turned by a Walsh-Hadamard transform of so many
/// floats, so that one large element does not coarsen the rest. Queries turn
/// alike, which multiplies each score by this.
inline int64_t countTurned(const runtime::CacheLayout &layout) {
  return layout.hasScales() ? std::gcd(layout.headSize, 64) : 1;
}

} // namespace qfuse

#endif // QFUSE_CODEGEN_COMMON_MATHBUILDER_H
