//===- ResolveWidths.cpp - Each layer's width and offset ------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

namespace qfuse {
#define GEN_PASS_DEF_RESOLVEWIDTHSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Drops the floors that the layer is already at or above.
static MatchingRules withoutIdleFloors(ArrayRef<RuleOp> rules) {
  RuleOp base = findFirst(rules, [](RuleOp rule) { return rule.getBase(); });
  return llvm::filter_to_vector<4>(rules, [&](RuleOp rule) {
    return !rule.getFloor() || !base || base.getBits() < rule.getBits();
  });
}

static LogicalResult decideWidth(ParamOp param, ArrayRef<RuleOp> matching,
                                 Decision &decision) {
  // A layer that is stored quantized against the rules still needs a width,
  // to tell its readings apart.
  bool isStoredQuantized =
      llvm::any_of(param.getReadings(), [](const Reading &reading) {
        return !reading.scheme.isDense();
      });
  if (!decision.quantized && !isStoredQuantized)
    return success();

  MatchingRules rules = withoutIdleFloors(matching);
  RuleOp width =
      findFirst(rules, [](RuleOp rule) { return rule.getBits().has_value(); });
  if (!width)
    return emitLayerError(param) << "is quantized, but no rule gives its bits";
  // Tensors can fit two widths, and then the config is right.
  RuleOp own = findFirst(rules, [](RuleOp rule) {
    return rule.getBits() && rule.getStrength() != Strength::Override;
  });
  if (own && own.getBits() != width.getBits())
    for (const Reading &reading : param.getReadings())
      if (reading.scheme.bits == own.getBitsAttr().getInt() &&
          !param.getType().hasStaticShape())
        return emitOverrideError(param, width,
                                 formatv("{0} bits", reading.scheme.bits));
  decision.bits = width.getBitsAttr().getInt();
  // An override that repeats a width does not change what the codes mean.
  bool repeats = own && own.getBits() == width.getBits() && !width.getTable();
  decision.table = getTable((repeats ? own : width).getTable().value_or(""));
  if (decision.quantized)
    decision.credit(width);

  RuleOp offset = findFirst(
      rules, [](RuleOp rule) { return rule.getOffset().has_value(); });
  decision.offset =
      offset ? offset.getOffsetAttr().getValue() : OffsetKind::None;
  RuleOp sides =
      findFirst(rules, [](RuleOp rule) { return rule.getSides().has_value(); });
  if (!sides)
    return success();
  if (sides.getStrength() == Strength::Override && param.getCodec())
    return emitLayerError(param) << "is stored, so its tensors and its config "
                                    "give its sides, and not "
                                 << sides.describe();
  decision.sides = getSides(sides.getSidesAttr());
  return success();
}

namespace {
struct ResolveWidths : qfuse::impl::ResolveWidthsPassBase<ResolveWidths> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ResolveWidths::runOnOperation() {
  if (failed(decideLayers(getOperation(), decideWidth)))
    signalPassFailure();
}
