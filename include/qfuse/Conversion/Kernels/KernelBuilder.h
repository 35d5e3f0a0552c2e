//===- KernelBuilder.h - Vectors at byte addresses ------------------------===//

#ifndef QFUSE_CONVERSION_KERNELS_KERNELBUILDER_H
#define QFUSE_CONVERSION_KERNELS_KERNELBUILDER_H

#include "qfuse/Dialect/Transforms/IndexBuilder.h"
#include "qfuse/Target/KernelPlan.h"

namespace qfuse {

/// A place in a `memref<?xi8>`: `offset`, which may be null, plus `bytes`.
/// Keeping the constant apart lets it become an instruction's displacement.
struct Address {
  mlir::Value buffer, offset = nullptr;
  int64_t bytes = 0;

  Address operator+(int64_t more) const {
    return {buffer, offset, bytes + more};
  }
};

/// Which block the code being built is at. Each index is a constant, plus a
/// loop's iteration where that is not null.
struct BlockPosition {
  /// The k in this block.
  int64_t size;
  int64_t group, block;
  mlir::Value groupIteration, blockIteration;
};

class KernelBuilder : public IndexBuilder {
public:
  KernelBuilder(mlir::Location loc, const KernelPlan &plan)
      : IndexBuilder(loc, loc.getContext()), plan(plan) {}

  const KernelPlan &plan;

  /// A register of `element`.
  mlir::VectorType registerOf(mlir::Type element) const;
  mlir::VectorType floats() { return registerOf(getF32Type()); }
  mlir::VectorType bytes() { return registerOf(getI8Type()); }
  /// The type of `qfuse.dot`'s sums.
  mlir::VectorType sums();

  /// A constant scalar, or a vector of it.
  Value splat(mlir::Type type, double value);
  Value bitcast(Value vector, mlir::Type element);
  /// `count` elements from `first` on.
  Value slice(Value vector, int64_t first, int64_t count);
  /// Lets the lanes of two registers take turns; returns the result's halves.
  std::pair<Value, Value> zip(Value first, Value second);
  /// The even lanes of both, and the odd ones.
  std::pair<Value, Value> unzip(Value first, Value second);
  /// Adds each even element to the next.
  Value addPairs(Value vector);

  /// By the target's `qfuse.dot`.
  Value dot(Value sums, Value codes, Value values);
  /// By the instruction that the plan multiplies with.
  Value multiplyAdd(Value sums, Value weights, Value values);

  /// `address` moved on by `count` times `stride`; by nothing if it is null.
  Address advance(Address address, Value count, int64_t stride);
  Value indexOf(Address address);
  Address allocateOnStack(int64_t size);

  Value load(mlir::VectorType type, Address address);
  /// Takes a vector or a scalar.
  void store(Value value, Address address);
  void prefetch(Address address);

  /// Builds `body` for all of K: once for each kind of block, in loops.
  void forEachBlock(function_ref<void(const BlockPosition &)> body);

  /// Where the position's group and block start, in a stream from `start`.
  Address locateGroup(Address start, const BlockPosition &at,
                      const StreamSizes &sizes);
  Address locateBlock(Address start, const BlockPosition &at,
                      const StreamSizes &sizes);
};

} // namespace qfuse

#endif // QFUSE_CONVERSION_KERNELS_KERNELBUILDER_H
