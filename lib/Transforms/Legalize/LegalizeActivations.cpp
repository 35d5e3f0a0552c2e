//===- LegalizeActivations.cpp - Pack each matmul's input -----------------===//

#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/Builders.h"
#include "qfuse/Target/GPU/Gpu.h"
#include "qfuse/Target/Target.h"

namespace qfuse {
#define GEN_PASS_DEF_LEGALIZEACTIVATIONSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static void packInput(MatmulOp matmul, const WeightLayout &layout,
                      Activations activations) {
  OpBuilder builder(matmul);
  Type element = builder.getF32Type();
  if (activations == Activations::Int8)
    element = quant::AnyQuantizedType::get(quant::QuantizationFlags::Signed,
                                           builder.getI8Type(), element,
                                           INT8_MIN, INT8_MAX);
  if (isHalf(activations))
    element = activations == Activations::F16 ? builder.getF16Type()
                                              : builder.getBF16Type();
  Blocking blocking = layout.blocking();
  auto packed = RankedTensorType::get(
      {matmul.getType().getDimSize(0),
       blocking.paddedK(layout.fragments ? layout.block : kStepSize)},
      element,
      builder.getAttr<BlocksAttr>(blocking.k, blocking.group, blocking.block));
  matmul.getInputMutable().assign(PackActivationsOp::create(
      builder, matmul.getLoc(), packed, matmul.getInput(),
      layout.scheme.sides.preparesInput() ? matmul.getWeight() : nullptr));
}

/// The fastest activations for a scheme that may take int8. An object's
/// variants share them, so all must gain.
static Activations chooseFastest(const Scheme &scheme,
                                 ArrayRef<InstructionSet> variants) {
  auto allGain = [&](auto gains) {
    return !variants.empty() &&
           llvm::all_of(variants, [&](const InstructionSet &isa) {
             return (isa.*gains)(scheme);
           });
  };
  if (scheme.fitsInt8())
    return Activations::Int8;
  if (allGain(&InstructionSet::gainsFromBF16))
    return Activations::BF16;
  return allGain(&InstructionSet::gainsFromShorts) ? Activations::Int8
                                                   : Activations::F32;
}

namespace {
struct LegalizeActivations
    : qfuse::impl::LegalizeActivationsPassBase<LegalizeActivations> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LegalizeActivations::runOnOperation() {
  std::optional<Target> target = Target::find(getOperation());
  WalkResult result = getOperation().walk([&](MatmulOp matmul) -> WalkResult {
    WeightLayout layout = getLayout(matmul.getWeight().getType());
    if (layout.block == 0)
      return emitError(matmul.getLoc(),
                       "the weight has no blocks; it must come from a "
                       "qfuse.param, through --qfuse-legalize-groups");
    StringRef byDefault = layout.fragments ? "f16" : "int8";
    std::optional<Activations> chosen = symbolizeActivations(
        activations.empty() ? byDefault : StringRef(activations));
    bool isVulkan = target && target->gpu && target->gpu->isVulkan();
    if (!chosen ||
        (layout.fragments ? chosen == Activations::Int8 ||
                                (isVulkan && chosen == Activations::BF16)
                          : isHalf(*chosen)))
      return emitError(matmul.getLoc())
             << (isVulkan           ? "Vulkan takes f16 or f32"
                 : layout.fragments ? "CUDA takes f16, bf16 or f32"
                                    : "a CPU takes int8 or f32")
             << " activations, not " << activations.getValue();
    if (chosen == Activations::Int8)
      chosen =
          chooseFastest(layout.scheme,
                        target ? target->variants : ArrayRef<InstructionSet>());
    if (!cast<RankedTensorType>(matmul.getInput().getType()).getEncoding())
      packInput(matmul, layout, *chosen);
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    signalPassFailure();
}
