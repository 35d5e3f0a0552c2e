//===- StepGroupProduct.h - A step group against a tile ---------*- C++ -*-===//

#ifndef QFUSE_CODEGEN_NVVM_STEPGROUPPRODUCT_H
#define QFUSE_CODEGEN_NVVM_STEPGROUPPRODUCT_H

#include "qfuse/CodeGen/NVVM/WeightFragments.h"

namespace qfuse {

/// A tile's rows of the input, on their way through shared memory. There a
/// step group of a row is eight pieces. So that the eight rows of an ldmatrix
/// are in different banks, piece p of row r lies at p ^ (r % 8), which is
/// also where `wgmma` expects it.
class ActivationTile {
public:
  using Value = mlir::Value;

  ActivationTile(MmaBuilder &m, const Product &product)
      : m(m), b(m.b), plan(m.plan), product(product) {}

  /// Starts to copy `count` step groups from `first` on. The work is shared
  /// among `threads`, of which this one is `thread`. Padding becomes zeros. The
  /// caller must await the copies.
  void copy(Address to, Value first, int64_t count, Value thread,
            int64_t threads);

  /// One step group of eight rows as operands of mma.sync: two pairs per step.
  IndexBuilder::Values load(Address stepGroup, int64_t rowTile);

private:
  Address locate(Address stepGroup, Value row, Value piece);
  void copyPiece(Address to, Value row, Value paddedK);

  MmaBuilder &m;
  DeviceBuilder &b;
  const GpuPlan &plan;
  const Product &product;
};

/// Adds one step group of each of a warp's strips to `totals`, which holds the
/// four sums of mma.sync for each strip, and within it for each eight rows.
void buildStepGroupProduct(MmaBuilder &m,
                           MutableArrayRef<WeightFragments> strips,
                           ActivationTile &tile, Address stepGroup,
                           MutableArrayRef<mlir::Value> totals);

} // namespace qfuse

#endif // QFUSE_CODEGEN_NVVM_STEPGROUPPRODUCT_H
