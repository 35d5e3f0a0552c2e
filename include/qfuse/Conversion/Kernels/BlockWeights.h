//===- BlockWeights.h - Where a tile finds weights ------------------------===//

#ifndef QFUSE_CONVERSION_KERNELS_BLOCKWEIGHTS_H
#define QFUSE_CONVERSION_KERNELS_BLOCKWEIGHTS_H

#include "qfuse/Conversion/Kernels/KernelBuilder.h"

namespace qfuse {

/// One block of one or more strips, as registers. A "column" is one register's
/// worth of channels.
class BlockWeights {
public:
  using Value = mlir::Value;

  BlockWeights(KernelBuilder &b, int64_t strips, int64_t size)
      : columns(strips * b.plan.vectorsPerStrip()), steps(stepsIn(size)), b(b) {
  }
  virtual ~BlockWeights() = default;

  const int64_t columns, steps;

  /// Unsigned bytes for integer dots, or centred floats.
  virtual Value operand(int64_t step, int64_t part, int64_t column) = 0;
  /// The two factors in KernelPlan.h's formula.
  virtual Value scale(int64_t column) = 0;
  virtual Value offset(int64_t column) = 0;

  /// Prefetches as much as `step` consumes.
  virtual void prefetch(int64_t step) {}

  /// Builds `body` for `count` steps from `first` on, in a loop that is
  /// unrolled at least `unroll` times. Within the loop, steps are numbered as
  /// in its first iteration, and `skipped` is how many came before this one.
  void forEachStep(int64_t first, int64_t count, int64_t unroll,
                   IndexBuilder::Values &carried,
                   function_ref<void(int64_t step, Value skipped)> body);

protected:
  /// After how many steps the code repeats, but for its addresses.
  virtual int64_t period() const = 0;
  /// Makes steps count from `periods` on; from the block's start if it is null.
  virtual void seek(Value periods) = 0;

  KernelBuilder &b;
};

/// Weights as the packer wrote them, unpacked in registers.
class PackedWeights : public BlockWeights {
public:
  PackedWeights(KernelBuilder &b, ArrayRef<Address> strips,
                const BlockPosition &at, int64_t prefetchBytes);

  Value operand(int64_t step, int64_t part, int64_t column) override;
  Value scale(int64_t column) override;
  Value offset(int64_t column) override;
  void prefetch(int64_t step) override;

private:
  int64_t period() const override;
  void seek(Value periods) override;

  Value loadFloats(ArrayRef<Address> strips, int64_t vector, int64_t column);
  Value unpack(int64_t step, KernelPlan::Slice slice, int64_t column);

  const KernelPlan &plan;
  int64_t size, prefetchBytes;
  /// For each strip.
  SmallVector<Address, 4> headers, starts, current;
  /// For each column, the centred codes that a float step's parts share.
  IndexBuilder::Values centred;
};

/// Weights that were unpacked to memory.
class StagedWeights : public BlockWeights {
public:
  StagedWeights(KernelBuilder &b, Address start, int64_t strips, int64_t size)
      : BlockWeights(b, strips, size), strips(strips), start(start),
        current(start) {}

  Value operand(int64_t step, int64_t part, int64_t column) override;
  Value scale(int64_t column) override;
  Value offset(int64_t column) override;

  void fillFrom(BlockWeights &source);

private:
  int64_t period() const override { return 1; }
  void seek(Value periods) override;

  Address locate(int64_t step, int64_t part, int64_t column) const;
  Address locateScale(int64_t column) const;
  Address locateOffset(int64_t column) const;

  int64_t strips;
  Address start, current;
};

} // namespace qfuse

#endif // QFUSE_CONVERSION_KERNELS_BLOCKWEIGHTS_H
