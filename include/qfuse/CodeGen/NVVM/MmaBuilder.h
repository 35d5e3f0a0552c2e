//===- MmaBuilder.h - NVIDIA's own instructions -----------------*- C++ -*-===//

#ifndef QFUSE_CODEGEN_NVVM_MMABUILDER_H
#define QFUSE_CODEGEN_NVVM_MMABUILDER_H

#include "qfuse/CodeGen/GPU/Product.h"

namespace qfuse {

/// A "pair" is two 16-bit floats in an i32.
class MmaBuilder {
public:
  using Value = mlir::Value;
  using Values = IndexBuilder::Values;
  /// One lane's share of mma.sync's weights, as pairs, or of its f32 sums.
  using Quad = std::array<Value, 4>;

  MmaBuilder(DeviceBuilder &b, const GpuPlan &plan);

  DeviceBuilder &b;
  const GpuPlan &plan;
  /// Lane l has value l mod 16 of a table that only a list describes: as an
  /// f32, or where the plan splits it as the pair of its terms, in these units.
  Value tableEntry;
  double tableUnit = 1;

  mlir::Type typeOf(FloatKind kind) {
    return getFloatType(b.getContext(), kind);
  }
  /// A constant pair in the type of the plan's operands, which must hold
  /// `value` exactly.
  Value pairOf(float value);

  /// From a pair to a vector of two, and back.
  Value asFloats(Value pair, FloatKind kind);
  Value asPair(Value floats);
  /// Applies a binary `Op` to pairs of the plan's operands.
  template <typename Op>
  Value applyToPairs(Value first, Value second) {
    Value left = asFloats(first, plan.operands);
    return asPair(Op::create(b, left, asFloats(second, plan.operands)));
  }

  /// (bits & mask) | rest, as one instruction.
  Value maskAndOr(Value bits, uint32_t mask, Value rest);
  /// The value of another lane.
  Value shuffle(Value value, Value lane);

  /// `sums` plus the product of 16 channels and 8 rows, over 16 k.
  Quad mma(Quad weights, ArrayRef<Value> activations, Quad sums);
  /// The products of this warp's 16 channels and all of the tile's rows, added
  /// over the `operands`. Each is the weights of a step, and that step's number
  /// in the step group at `rows`. Returns the four sums of each eight rows.
  Values wgmma(ArrayRef<std::pair<Quad, int64_t>> operands, Address rows);
  /// Must come between a thread's writes and a barrier, if `wgmma` reads them.
  void publishToWgmma();
  /// Four matrices of 8 x 8. Each eight lanes give the rows of one.
  Values loadMatrices(Address row);

  /// Starts to copy a piece, of which `bytes` come from memory and the rest are
  /// zero. Null `bytes` copies the whole piece.
  void copyAsync(Address to, Address from, Value bytes, bool isReused);
  /// Closes a group of copies.
  void commitCopies();
  /// Waits until at most `pending` of this thread's groups of copies are
  /// unfinished.
  void awaitCopies(int64_t pending);
  void syncWarp();
  void syncCluster();
  /// An f32 in the shared memory of the cluster's workgroup of that rank.
  Value getRemote(Address address, int64_t rank);

private:
  Value point(Address address);
  Value describeRows(Address rows);
  Value makeEntry(uint32_t code);
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_NVVM_MMABUILDER_H
