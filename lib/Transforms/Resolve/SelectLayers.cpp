//===- SelectLayers.cpp - Keep only the chosen layers ---------------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

namespace qfuse {
#define GEN_PASS_DEF_SELECTLAYERSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static bool keeps(RuleOp rule) { return rule.getAction() == RuleAction::Keep; }

static LogicalResult decideKeep(ParamOp, ArrayRef<RuleOp> rules,
                                Decision &decision) {
  decision.dropped = llvm::none_of(rules, keeps);
  return success();
}

namespace {
struct SelectLayers : qfuse::impl::SelectLayersPassBase<SelectLayers> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void SelectLayers::runOnOperation() {
  ModuleOp module = getOperation();
  if (llvm::none_of(module.getOps<RuleOp>(), keeps))
    return;
  dropForward(module);
  if (failed(decideLayers(module, decideKeep)))
    signalPassFailure();
}
