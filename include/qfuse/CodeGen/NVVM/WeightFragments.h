//===- WeightFragments.h - From words to operands -------------------------===//

#ifndef QFUSE_CODEGEN_NVVM_WEIGHTFRAGMENTS_H
#define QFUSE_CODEGEN_NVVM_WEIGHTFRAGMENTS_H

#include "qfuse/CodeGen/NVVM/GpuBuilder.h"

namespace qfuse {

/// One lane's share of one step group of one strip.
class WeightFragments {
public:
  using Value = mlir::Value;
  using Values = IndexBuilder::Values;
  using Quad = GpuBuilder::Quad;

  /// Loads the lane's words of a step group, from global or shared memory.
  static Values loadWords(GpuBuilder &b, Address stepGroup);
  /// The scales and offsets of a step group's blocks, as they are stored; or
  /// where in the weights their codebooks are.
  static Values loadFactors(GpuBuilder &b, Address strip, Value stepGroup);

  WeightFragments(GpuBuilder &b, ArrayRef<Value> words, ArrayRef<Value> factors)
      : b(b), plan(b.plan), words(words), factors(factors) {}

  /// One operand of mma.sync, or one for each bf16 term of the values.
  ArrayRef<Quad> operands(int64_t step);

  /// The two factors in GpuPlan.h's formula, for the lane's first or second
  /// channel.
  Value scale(int64_t block, int64_t channel);
  Value offset(int64_t block, int64_t channel);

private:
  Value getFactor(int64_t block, int64_t which, int64_t channel);
  Value getCentre(int64_t block, int64_t channel, float added);
  Value insertField(FragmentLayout::Field field, int64_t place, Value floats);
  Value centredCodes(int64_t pair);
  Value smallFloats(int64_t pair);
  Value lookUp(int64_t pair);
  Values splitIntoTerms(Value floats, int64_t count);
  Values denseTerms(int64_t pair);
  Values getTerms(int64_t pair);
  int64_t blockOf(int64_t pair) const;

  GpuBuilder &b;
  const GpuPlan &plan;
  Values words, factors;
  std::array<SmallVector<Quad, 1>, kFragmentSteps> built;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_NVVM_WEIGHTFRAGMENTS_H
