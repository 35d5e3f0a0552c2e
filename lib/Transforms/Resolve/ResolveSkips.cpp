//===- ResolveSkips.cpp - Which layers are quantized ----------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

namespace qfuse {
#define GEN_PASS_DEF_RESOLVESKIPSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static LogicalResult decideSkip(ParamOp, ArrayRef<RuleOp> rules,
                                Decision &decision) {
  decision = {};
  RuleOp rule = findFirst(rules, [](RuleOp rule) {
    return rule.getAction() == RuleAction::Skip ||
           rule.getAction() == RuleAction::Quantize;
  });
  if (!rule) {
    decision.strength = Strength::Stated;
    decision.addReason("no rule quantizes it");
    return success();
  }
  decision.quantized = rule.getAction() == RuleAction::Quantize;
  decision.credit(rule);
  return success();
}

namespace {
struct ResolveSkips : qfuse::impl::ResolveSkipsPassBase<ResolveSkips> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ResolveSkips::runOnOperation() {
  if (failed(decideLayers(getOperation(), decideSkip)))
    signalPassFailure();
}
