//===- Product.h - A workgroup's tile of a matmul ---------------*- C++ -*-===//

#ifndef QFUSE_CODEGEN_GPU_PRODUCT_H
#define QFUSE_CODEGEN_GPU_PRODUCT_H

#include "qfuse/CodeGen/GPU/DeviceBuilder.h"

namespace qfuse {

/// What every method of multiplying works on. Rows count from the tile's first.
struct Product {
  using Value = mlir::Value;
  using Values = IndexBuilder::Values;

  /// A tile that hangs over the end repeats the last strip.
  Address locateStrip(Value strip) const;
  /// The strips of this thread's warp.
  SmallVector<Address> locateOwnStrips() const;
  Address locateStepGroup(Address strip, Value stepGroup) const;
  Value clampStepGroup(Value stepGroup) const {
    return b.min(stepGroup, b.index(plan.fragments.stepGroups - 1));
  }
  /// The k that a padded one stands for, and the k from which on it is padding.
  std::pair<Value, Value> findK(Value paddedK) const;
  /// So many inputs from a multiple of that `count` on, at most 8. Padding is
  /// zeros, and rows past the last repeat it.
  Values readInputs(Value row, Value paddedK, int64_t count) const;
  Value clampRow(Value row) const {
    return b.min(row, b.sub(rows, b.index(1)));
  }
  Address locateTotal(Address totals, Value part, Value row,
                      Value channel) const;
  /// The threads take this workgroup's share of its cluster's totals.
  void forOwnTotals(function_ref<void(Value row, Value channel)> body) const;

  DeviceBuilder &b;
  const GpuPlan &plan;
  /// `rows` are those that the tile really has.
  Value weights, n, firstChannel, rows;
  /// The input: a `PackedRow` in memory, or else an element of f32.
  function_ref<Address(Value row)> locateInput = nullptr;
  function_ref<Value(Value row, Value k)> readInput = nullptr;
};

/// Calls `finish` with each of the tile's results, consecutive channels in
/// consecutive threads. A barrier follows.
void buildProduct(
    const Product &product,
    function_ref<void(mlir::Value row, mlir::Value channel, mlir::Value total)>
        finish);

/// Each method leaves its totals in the shared memory that it returns, as
/// `GpuPlan::parts` describes. A cluster leaves each one's own, in one part.
Address multiplyInLanes(const Product &product);
Address multiplyMatrices(const Product &product);
Address multiplyWithMma(const Product &product);

/// Applies the sides that work on the input to one row, and stores it as a
/// `PackedRow`. This workgroup is number `preparer` of the row's.
void prepareRow(DeviceBuilder &b, const WeightLayout &layout,
                const PackedRow &packed, mlir::Value weights,
                function_ref<mlir::Value(mlir::Value k)> read, Address into,
                mlir::Value preparer);

/// One channel of the weight, as f32.
void lookUpChannel(DeviceBuilder &b, const WeightLayout &layout,
                   mlir::Value weights, mlir::Value channel, Address into);

} // namespace qfuse

#endif // QFUSE_CODEGEN_GPU_PRODUCT_H
