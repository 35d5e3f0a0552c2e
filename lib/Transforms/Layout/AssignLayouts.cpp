//===- AssignLayouts.cpp - Complete each weight's layout ------------------===//

#include "qfuse/Transforms/Params.h"
#include "qfuse/Transforms/Passes.h"

#include "qfuse/Target/Target.h"

namespace qfuse {
#define GEN_PASS_DEF_ASSIGNLAYOUTSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Drops the operand, since the kernel will find the bias in the strips.
static LogicalResult absorbBias(MatmulOp matmul, ParamOp param) {
  Value bias = matmul.getBias();
  auto own = bias.getDefiningOp<BiasOp>();
  if (!own || own.getParam() != param.getSymName())
    return emitLayerError(param) << "adds a bias that is not its own";
  matmul.getBiasMutable().clear();
  if (bias.use_empty())
    bias.getDefiningOp()->erase();
  return success();
}

namespace {
struct AssignLayouts : qfuse::impl::AssignLayoutsPassBase<AssignLayouts> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void AssignLayouts::runOnOperation() {
  std::optional<Target> target = Target::of(getOperation());
  if (!target)
    return signalPassFailure();
  Params params(getOperation());
  for (ParamOp param : params.all()) {
    bool hasBias = false;
    for (WeightOp weight : params.getWeights(param)) {
      for (Operation *user : llvm::to_vector(weight->getUsers())) {
        auto matmul = dyn_cast<MatmulOp>(user);
        if (!matmul || !matmul.getBias())
          continue;
        if (failed(absorbBias(matmul, param)))
          return signalPassFailure();
        hasBias = true;
      }
    }
    params.editLayout(param, [&](WeightLayout &layout) {
      layout.strip = target->stripChannels();
      layout.hasBias |= hasBias;
    });
  }
}
