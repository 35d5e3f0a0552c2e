//===- GpuKernels.h - The generator for GPUs ------------------------------===//

#ifndef QFUSE_CODEGEN_NVVM_GPUKERNELS_H
#define QFUSE_CODEGEN_NVVM_GPUKERNELS_H

#include "qfuse/CodeGen/NVVM/WeightFragments.h"

namespace qfuse {

/// The arguments of a launch's function.
struct LaunchOperands {
  mlir::Value weights, input, output, rows, n, outputIsF32;
};

/// Fills in the body of a launch's function.
void buildLaunch(GpuBuilder &b, const LaunchOperands &operands);
/// Fills in the body of the function that prepares a launch's input.
void buildPreparationLaunch(GpuBuilder &b, const LaunchOperands &launch);

/// Applies the factor and adds the low-rank term to a warp's totals, which are
/// as `buildStepGroupProduct` has them.
void applySides(GpuBuilder &b, const LaunchOperands &launch,
                ArrayRef<Address> strips, mlir::Value firstRow,
                IndexBuilder::Values &totals);

/// A tile's rows of the input, on their way through shared memory. There a
/// step group of a row is eight pieces. So that the eight rows of an ldmatrix
/// are in different banks, piece p of row r lies at p ^ (r % 8).
class ActivationTile {
public:
  using Value = mlir::Value;

  /// Rows past the last repeat it.
  ActivationTile(GpuBuilder &b, Value input, Value firstRow, Value rows)
      : b(b), plan(b.plan), input(input), firstRow(firstRow),
        lastRow(b.sub(rows, b.index(1))) {}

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

  GpuBuilder &b;
  const GpuPlan &plan;
  Value input, firstRow, lastRow;
};

/// Adds one step group of each of a warp's strips to `totals`, which holds the
/// four sums of mma.sync for each strip, and within it for each eight rows.
void buildStepGroupProduct(GpuBuilder &b,
                           MutableArrayRef<WeightFragments> strips,
                           ActivationTile &tile, Address stepGroup,
                           MutableArrayRef<mlir::Value> totals);

} // namespace qfuse

#endif // QFUSE_CODEGEN_NVVM_GPUKERNELS_H
