//===- GpuBuilder.h - A GPU's threads and instructions --------------------===//

#ifndef QFUSE_CODEGEN_NVVM_GPUBUILDER_H
#define QFUSE_CODEGEN_NVVM_GPUBUILDER_H

#include "qfuse/CodeGen/Common/MemoryBuilder.h"
#include "qfuse/Target/CUDA/GpuPlan.h"

namespace qfuse {

/// Builds what one thread does. A "pair" is two 16-bit floats in an i32.
class GpuBuilder : public MemoryBuilder {
public:
  /// One lane's share of mma.sync's weights, as pairs, or of its f32 sums.
  using Quad = std::array<Value, 4>;

  GpuBuilder(mlir::Location loc, const GpuPlan &plan)
      : MemoryBuilder(loc, loc.getContext()), plan(plan) {}

  /// Starts on a `gpu.func`'s entry block, and sets the values below.
  void enterKernel(mlir::Block *entry);

  const GpuPlan &plan;
  Value block, thread, warp, lane;
  /// The function's first argument.
  Value weights;
  /// Lane l has value l mod 16 of a table that only a list describes.
  Value tableEntry;
  Address shared;

  mlir::Type typeOf(FloatKind kind);
  Value word(uint32_t bits);
  /// A constant pair in the type of the plan's operands, which must hold
  /// `value` exactly.
  Value pairOf(float value);
  Value zero() { return splat(getF32Type(), 0); }

  /// These take addresses that are aligned to the whole access.
  Values loadElements(int64_t count, mlir::Type element, Address address);
  void storeElements(ArrayRef<Value> elements, Address address);

  /// From a pair to a vector of two, and back.
  Value asFloats(Value pair, FloatKind kind);
  Value asPair(Value floats);
  /// Applies a binary `Op` to pairs of the plan's operands.
  template <typename Op>
  Value applyToPairs(Value first, Value second) {
    Value left = asFloats(first, plan.operands);
    return asPair(Op::create(*this, left, asFloats(second, plan.operands)));
  }

  /// (bits & mask) | rest, as one instruction.
  Value maskAndOr(Value bits, uint32_t mask, Value rest);
  /// Gives every lane the sum over its group of `lanes` neighbours.
  Value addUpLanes(Value value, int64_t lanes);

  /// `sums` plus the product of 16 channels and 8 rows, over 16 k.
  Quad mma(Quad weights, ArrayRef<Value> activations, Quad sums);

  /// Starts to copy a piece, of which `bytes` come from memory and the rest are
  /// zero. Null `bytes` copies the whole piece.
  void copyAsync(Address to, Address from, Value bytes, bool isReused);
  /// Closes a group of copies.
  void commitCopies();
  /// Waits until at most `pending` of this thread's groups of copies are
  /// unfinished.
  void awaitCopies(int64_t pending);
  void syncWarp();
  void syncBlock();
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_NVVM_GPUBUILDER_H
