//===- BlockWeights.h - Where a tile finds weights ------------------------===//

#ifndef QFUSE_CODEGEN_CPU_BLOCKWEIGHTS_H
#define QFUSE_CODEGEN_CPU_BLOCKWEIGHTS_H

#include "qfuse/CodeGen/CPU/FloatCodes.h"
#include "qfuse/CodeGen/CPU/ShortCodes.h"

namespace qfuse {

/// One block of the tile's strips, as registers. A "column" is one register's
/// worth of channels.
class BlockWeights {
public:
  using Value = mlir::Value;

  BlockWeights(KernelBuilder &b, int64_t size)
      : columns(b.plan.tile.strips * b.plan.vectorsPerStrip()),
        steps(stepsIn(size)), b(b), plan(b.plan) {}
  virtual ~BlockWeights() = default;

  const int64_t columns, steps;

  /// Bytes or shorts for integer dots, or centred floats. A step's parts must
  /// be asked for in order.
  virtual Value operand(int64_t step, int64_t part, int64_t column) = 0;
  virtual Factors factors(int64_t column) = 0;

  /// Prefetches as much as the span from `step` on consumes.
  virtual void prefetch(int64_t step) {}

  /// Builds `body` for each span of the `count` steps from `first` on, in a
  /// loop of at least `unroll` steps per iteration. Within the loop, steps are
  /// numbered as in its first iteration, and `skipped` is how many came before
  /// this one.
  void forEachStep(int64_t first, int64_t count, int64_t unroll,
                   IndexBuilder::Values &carried,
                   function_ref<void(int64_t step, Value skipped)> body);

protected:
  /// After how many steps the generated code repeats, apart from its addresses.
  virtual int64_t period() const = 0;
  /// Makes steps count from `skipped` on, which is a multiple of period(), or
  /// null.
  virtual void seek(Value skipped) = 0;

  KernelBuilder &b;
  const KernelPlan &plan;
};

/// Weights as the packer wrote them, unpacked in registers.
class PackedWeights : public BlockWeights {
public:
  PackedWeights(KernelBuilder &b, ArrayRef<Address> strips,
                const BlockPosition &at);

  Value operand(int64_t step, int64_t part, int64_t column) override;
  Factors factors(int64_t column) override;
  void prefetch(int64_t step) override;

  /// Gives `use` each column's dequantized weights at one `k`. The plan must
  /// be for f32.
  static void pick(KernelBuilder &b, ArrayRef<Address> strips, Value k,
                   function_ref<void(int64_t column, Value weights)> use);

private:
  int64_t period() const override;
  void seek(Value skipped) override;

  Address locateFloats(ArrayRef<Address> strips, int64_t vector,
                       int64_t column) const;
  Value loadFloats(ArrayRef<Address> strips, int64_t vector, int64_t column);
  Value loadFactor(int64_t which, int64_t column);
  Value loadPairs(int64_t k, int64_t column);
  Value scale(int64_t column);
  Value offset(int64_t column);
  Value loadCodes(int64_t step, int64_t column);
  Value unpack(int64_t step, int64_t column);
  void prepareShorts();
  Value dequantize(Value codes, int64_t column);
  Value matrixHalf(int64_t step, int64_t half, int64_t column);
  Value shortPart(int64_t step, int64_t part, int64_t column);
  Value floatPart(int64_t step, int64_t part, int64_t column);
  Value pairPart(int64_t step, int64_t part, int64_t column);
  int64_t bytesPerStep() const;
  void prefetchAhead(Address address);

  int64_t size;
  /// The bytes of other strips that prefetching passes over; may be null.
  Value skip;
  /// One address of each kind for each strip.
  SmallVector<Address, 4> heads, outers, headers, starts, current;
  /// For each column, what a step's first part leaves for its others.
  IndexBuilder::Values kept;
  std::vector<FloatCodes> floatCodes;
  std::vector<ShortCodes> shortCodes;
  /// The lines that were loaded since the last seek, by column and offset.
  llvm::DenseMap<std::pair<int64_t, int64_t>, Value> lines;
};

/// Weights that were unpacked to memory.
class StagedWeights : public BlockWeights {
public:
  StagedWeights(KernelBuilder &b, Address start, int64_t size)
      : BlockWeights(b, size), start(start), current(start) {}

  Value operand(int64_t step, int64_t part, int64_t column) override;
  Factors factors(int64_t column) override;

  Address locate(int64_t step, int64_t part, int64_t column) const;
  void fillFrom(BlockWeights &source);

private:
  int64_t period() const override { return plan.span(); }
  void seek(Value skipped) override;

  /// The scales for `which` 0, and the offsets for 1.
  Address locateFactor(int64_t which, int64_t column) const;

  Address start, current;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_BLOCKWEIGHTS_H
