//===- WeightFragments.h - From words to operands -------------------------===//

#ifndef QFUSE_CODEGEN_NVVM_WEIGHTFRAGMENTS_H
#define QFUSE_CODEGEN_NVVM_WEIGHTFRAGMENTS_H

#include "qfuse/CodeGen/NVVM/MmaBuilder.h"

namespace qfuse {

/// One lane's share of one step group of one strip.
class WeightFragments {
public:
  using Value = mlir::Value;
  using Values = IndexBuilder::Values;
  using Quad = MmaBuilder::Quad;

  /// The scales and offsets of a step group's blocks, as they are stored, or
  /// as f32 if they are bytes; or where in the strip their codebooks are.
  static Values loadFactors(MmaBuilder &m, Address strip, Value stepGroup);

  WeightFragments(MmaBuilder &m, Address strip, ArrayRef<Value> words,
                  ArrayRef<Value> factors)
      : m(m), b(m.b), plan(m.plan), strip(strip), words(words),
        factors(factors) {}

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
  Values lookUpTerms(int64_t pair);
  Values splitIntoTerms(Value floats, int64_t count);
  Values denseTerms(int64_t pair);
  Values getTerms(int64_t pair);
  int64_t blockOf(int64_t pair) const;

  MmaBuilder &m;
  DeviceBuilder &b;
  const GpuPlan &plan;
  Address strip;
  Values words, factors;
  std::array<SmallVector<Quad, 1>, kFragmentSteps> built;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_NVVM_WEIGHTFRAGMENTS_H
