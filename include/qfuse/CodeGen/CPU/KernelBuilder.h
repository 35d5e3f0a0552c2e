//===- KernelBuilder.h - A CPU kernel's registers and blocks --------------===//

#ifndef QFUSE_CODEGEN_CPU_KERNELBUILDER_H
#define QFUSE_CODEGEN_CPU_KERNELBUILDER_H

#include "qfuse/CodeGen/Common/MemoryBuilder.h"
#include "qfuse/Target/KernelPlan.h"

namespace qfuse {

/// Adding this to a small float leaves the nearest integer in the low bits of
/// the sum, in two's complement.
constexpr double kRoundingConstant = 0x1.8p23;

/// Which block the code being built is at. Each index is a constant, plus a
/// loop's iteration where that is not null.
struct BlockPosition {
  /// How many k this block holds.
  int64_t size;
  int64_t group, block;
  mlir::Value groupIteration, blockIteration;
};

/// A block's factors in KernelPlan.h's formula: a column's scale and offset, or
/// a row's d and d * sum(a). Those that the plan does not need are null.
struct Factors {
  mlir::Value scale, offset;
};

class KernelBuilder : public MemoryBuilder {
public:
  KernelBuilder(mlir::Location loc, const KernelPlan &plan)
      : MemoryBuilder(loc, loc.getContext()), plan(plan) {}

  const KernelPlan &plan;

  /// A register of `element`.
  mlir::VectorType registerOf(mlir::Type element) const;
  mlir::VectorType floats() { return registerOf(getF32Type()); }
  mlir::VectorType bytes() { return registerOf(getI8Type()); }
  /// What multiplyAdd() multiplies.
  mlir::VectorType operands();
  /// The type of `qfuse.dot`'s sums.
  mlir::VectorType byteSums();
  /// What multiplyAdd() adds to.
  mlir::VectorType sums() {
    return plan.valueBytes() == 1 ? byteSums() : dots();
  }
  /// A block's finished dot products, in i32 or f32.
  mlir::VectorType dots() {
    return plan.isInteger ? registerOf(getI32Type()) : floats();
  }

  /// Applies `Op` to `vector` and a constant.
  template <typename Op>
  Value apply(Value vector, int64_t constant) {
    return createOrFold<Op>(vector, splat(vector.getType(), double(constant)));
  }
  /// Element i of the result is element `source(i)` of `first` followed by
  /// `second`.
  Value shuffle(Value first, Value second,
                function_ref<int64_t(int64_t)> source);
  /// `count` elements from `first` on.
  Value slice(Value vector, int64_t first, int64_t count);
  /// Interleaves the lanes of two registers, and returns the result's halves.
  std::pair<Value, Value> zip(Value first, Value second);
  /// The even lanes of both, and the odd ones.
  std::pair<Value, Value> unzip(Value first, Value second);
  /// Adds each even element to the next.
  Value addPairs(Value vector);

  /// `size` floats of a row from `first` on, as vectors of `length` that are
  /// filled up with zeros.
  Values loadPieces(Value input, Value row, Address first, int64_t size,
                    int64_t length);
  /// The bits of each magnitude. As integers they order like the floats, with
  /// infinity and NaN on top.
  Value magnitudeBits(Value floats);

  /// An AMX register of sums that are zero.
  Value zeroAmx();
  /// An AMX register of operands: `rows` of `bytes` each, `stride` apart.
  Value loadAmx(Address first, int64_t rows, int64_t bytes, int64_t stride);
  /// Stores an AMX register of sums, row after row.
  void storeAmx(Value sums, Address first);

  /// Adds products to `sums` with the target's `qfuse.dot`.
  Value dot(Value sums, Value codes, Value values);
  /// Adds products to `sums` with the instruction that the plan chose.
  Value multiplyAdd(Value sums, Value weights, Value values);
  /// Adds one block's dot products to a total, by KernelPlan.h's formula.
  Value addBlock(Value total, Value dots, Factors column, Factors row);

  /// Builds `body` for all of K: once for each kind of block, in loops.
  void forEachBlock(function_ref<void(const BlockPosition &)> body);

  /// A strip of the layer whose weights start at `weights`.
  Address locateStrip(Value weights, Value strip);
  /// The tile's strips from `first` on. A tile that hangs over `end` repeats
  /// the last strip, and does not store it.
  SmallVector<Address> locateStrips(Value weights, Value first, Value end);
  /// A column's share of the 4 bytes per channel that start at its strip's
  /// place in `strips`.
  Address locateColumn(ArrayRef<Address> strips, int64_t column) const;
  /// Where the position's group and block start, in a stream from `start`.
  Address locateGroup(Address start, const BlockPosition &at,
                      const StreamSizes &sizes);
  Address locateBlock(Address start, const BlockPosition &at,
                      const StreamSizes &sizes);

  /// The start of the stream that holds packed row `slot`, and `stride` more
  /// for each row before it there. `packing` is the plan that reads it.
  Address locateRow(const KernelPlan &packing, Value packed, Value slot,
                    int64_t stride = kInterleaveBytes);
  Address locateSideBuffer(const KernelPlan &packing, Value packed, Value slot);
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_KERNELBUILDER_H
