//===- Definitions.h - Tile ops in plain arithmetic -----------------------===//

#ifndef QFUSE_CODEGEN_CPU_DEFINITIONS_H
#define QFUSE_CODEGEN_CPU_DEFINITIONS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"

namespace qfuse {

/// Builds what each tile op means, from operations that every CPU has.
class Definitions : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;

  Value defineDot(Value sums, Value codes, Value values, bool isSigned);
  Value defineMatrixDot(Value sums, Value codes, Value values);
  Value definePairDot(Value sums, Value weights, Value values);
  Value definePermute(Value table, Value codes);
  /// Adds each pair of i16 into an i32.
  Value addPairsWide(Value sums);
  /// Widens a vector of f16 or bf16.
  Value extendToF32(Value vector);
  /// In under half the instructions, if subnormal floats are never flushed. A
  /// NaN becomes an infinity.
  Value extendF16ByScaling(Value vector);
  /// Rounds a vector of f32 to the nearest, with ties to even.
  Value roundToF16(Value vector);
  Value roundToBF16(Value vector);

protected:
  static int64_t sizeInBits(Value vector);
  static unsigned elementBits(Value vector);

  /// The same bits, as integers of this width.
  Value as(unsigned width, Value vector);
  /// Applies `Op` to `vector` and a constant.
  template <typename Op>
  Value apply(Value vector, int64_t constant) {
    return createOrFold<Op>(vector, splat(vector.getType(), constant));
  }
  Value splat(mlir::Type type, int64_t value);
  Value chooseBelow(Value bits, int64_t limit, Value below, Value otherwise);
  Value callIntrinsic(llvm::StringRef name, mlir::Type result,
                      mlir::ValueRange operands);

private:
  /// The low or high half of each element, extended.
  Value halfOf(Value vector, bool high, bool isSigned);
  Value extendF16Bits(Value bits, mlir::VectorType floats);
};

/// Rewrites the function's `amx` ops as loops of `qfuse.dot` and
/// `qfuse.pair_dot`. No AMX register may be an argument of a block.
void defineAmxOps(mlir::func::FuncOp function);

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_DEFINITIONS_H
