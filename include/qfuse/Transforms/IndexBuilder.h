//===- IndexBuilder.h - Loops and index arithmetic ------------------------===//

#ifndef QFUSE_TRANSFORMS_INDEXBUILDER_H
#define QFUSE_TRANSFORMS_INDEXBUILDER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"

namespace qfuse {

/// Builds the body of one function, so that a loop nest reads like one.
/// Indices are never negative.
class IndexBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;
  using Values = llvm::SmallVector<Value>;

  /// Starts on a function's entry block, which will hold the constants.
  void enter(mlir::Block *block);

  /// `memref<?xi8>`.
  mlir::MemRefType getBytesType();

  Value constant(mlir::TypedAttr value);
  Value index(int64_t value) { return constant(getIndexAttr(value)); }

  Value add(Value a, Value b) {
    return createOrFold<mlir::arith::AddIOp>(a, b);
  }
  Value sub(Value a, Value b) {
    return createOrFold<mlir::arith::SubIOp>(a, b);
  }
  Value min(Value a, Value b) {
    return createOrFold<mlir::arith::MinSIOp>(a, b);
  }
  Value mul(Value a, int64_t b) {
    return createOrFold<mlir::arith::MulIOp>(a, index(b));
  }
  Value mul(Value a, Value b) {
    return createOrFold<mlir::arith::MulIOp>(a, b);
  }
  Value ceilDiv(Value a, int64_t b) { return div(add(a, index(b - 1)), b); }
  Value div(Value a, int64_t b) {
    return createOrFold<mlir::arith::DivUIOp>(a, index(b));
  }
  Value rem(Value a, int64_t b) {
    return createOrFold<mlir::arith::RemUIOp>(a, index(b));
  }
  Value less(Value a, Value b) {
    return createOrFold<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::slt, a,
                                             b);
  }
  Value atMost(Value a, Value b) {
    return mlir::arith::CmpIOp::create(*this, mlir::arith::CmpIPredicate::sle,
                                       a, b);
  }

  Value select(Value condition, Value yes, Value no) {
    return mlir::arith::SelectOp::create(*this, condition, yes, no);
  }

  /// Bytes from `offset` on, and values of a type there.
  Value viewBytes(Value bytes, Value offset);
  Value view(Value bytes, Value offset, llvm::ArrayRef<int64_t> shape,
             mlir::Type element, mlir::ValueRange sizes = {});
  /// An element of a memref of i32, as an index.
  Value loadIndex(Value integers, Value at);
  void storeIndex(Value value, Value integers, Value at);

  void branch(Value condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise);
  void when(Value condition, llvm::function_ref<void()> then);
  /// Builds `body` for each range between the ascending `starts`, and runs it
  /// for the one that holds `value`, with the distance from its start.
  void switchOn(Value value, llvm::ArrayRef<int64_t> starts,
                llvm::function_ref<void(size_t range, Value offset)> body);
  void loop(Value begin, Value end, int64_t step,
            llvm::function_ref<void(Value)> body);
  /// `body` may replace the values in `carried`.
  void loop(Value begin, Value end, int64_t step, Values &carried,
            llvm::function_ref<void(Value)> body);
  mlir::scf::ForallOp parallelLoop(Value count,
                                   llvm::function_ref<void(Value)> body);

  /// Runs `body` `count` times; it may replace the values in `carried`. For
  /// fewer than two times there is no loop, and the iteration is null.
  void repeat(int64_t count, Values &carried,
              llvm::function_ref<void(Value)> body);
  void repeat(int64_t count, llvm::function_ref<void(Value)> body);

private:
  mlir::Block *entry = nullptr;
  llvm::DenseMap<mlir::Attribute, Value> constants;
};

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_INDEXBUILDER_H
