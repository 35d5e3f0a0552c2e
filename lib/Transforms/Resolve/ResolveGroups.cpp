//===- ResolveGroups.cpp - Each layer's group size ------------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

#include "qfuse/Support/Text.h"

#include <numeric>
#include <set>

namespace qfuse {
#define GEN_PASS_DEF_RESOLVEGROUPSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// The size of equal groups, fewer than the k / size that would fit: 64 in
/// 4304 gives 16 groups of 269.
static int64_t growToDivisor(int64_t size, int64_t k) {
  int64_t groups = std::max<int64_t>(k / size - 1, 1);
  while (k % groups != 0)
    --groups;
  return k / groups;
}

/// With a short last group, tensors can fit two sizes, and then the config is
/// right.
static LogicalResult checkOverride(ParamOp param, ArrayRef<RuleOp> rules,
                                   RuleOp sizing, int64_t size) {
  RuleOp own = findFirst(rules, [](RuleOp rule) {
    return rule.getGroup() && rule.getStrength() != Strength::Override;
  });
  if (!own || sizing.getStrength() != Strength::Override)
    return success();
  Scheme stated{.group = own.getGroupAttr().getInt()};
  for (const Reading &reading : param.getReadings())
    if (reading.scheme.group == 0 && stated.group != size &&
        stated.groupCount(reading.k) == reading.groups)
      return emitOverrideError(param, sizing,
                               formatv("groups of {0}", stated.group));
  return success();
}

/// The largest power of two that divides K, up to what the rules allow.
static int64_t fitRotation(int64_t largest, int64_t k) {
  int64_t size = std::min(int64_t(llvm::PowerOf2Ceil(largest)), k & -k);
  return size < 4 ? 0 : size;
}

namespace {
/// The layers that stay dense, because their group does not divide K.
struct Unfit {
  void warn(ModuleOp module) const;

  llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>>
      names;
  /// Of their group sizes and their K.
  int64_t divisor = 0;
};
} // namespace

void Unfit::warn(ModuleOp module) const {
  constexpr int64_t kLeastGroup = 32;
  if (names.empty())
    return;
  int64_t layers = 0;
  for (ParamOp param : module.getOps<ParamOp>())
    layers += int64_t(param.getNames().size());
  InFlightDiagnostic warning = emitWarning(module.getLoc());
  warning << names.size() << " of " << counted(layers, "layer")
          << " stay dense, since the group size does not divide their K: "
          << summarizeNames(names.getArrayRef());
  if (divisor >= kLeastGroup)
    warning << "\nnote: groups of " << divisor << " would fit them all";
}

static LogicalResult decideGroup(ParamOp param, ArrayRef<RuleOp> rules,
                                 Decision &decision, Unfit &unfit) {
  if (decision.bits == 0)
    return success();
  if (!param.getType().hasStaticShape())
    return emitLayerError(param) << "has no K; run --qfuse-resolve-shapes";
  RuleOp sizing = findFirst(rules, [](RuleOp rule) {
    return rule.getGroup() || rule.getGroupPerLevel();
  });
  if (!sizing)
    return emitLayerError(param) << "is quantized, but no rule gives its group";
  if (decision.quantized)
    decision.credit(sizing);
  int64_t size = sizing.getGroup()
                     ? sizing.getGroupAttr().getInt()
                     : sizing.getGroupPerLevelAttr().getInt() << decision.bits;
  if (failed(checkOverride(param, rules, sizing, size)))
    return failure();
  decision.group = size;
  int64_t k = param.getType().getDimSize(1);
  decision.sides.rotation = fitRotation(decision.sides.rotation, k);
  for (const Reading &reading : param.getReadings())
    if (sizing.getStrength() == Strength::Guess && reading.k == k &&
        reading.scheme.bits == decision.bits && reading.scheme.group != 0)
      decision.group = size = reading.scheme.group;
  if (size == kPerChannel || k % size == 0)
    return success();

  RuleOp policy = findFirst(
      rules, [](RuleOp rule) { return rule.getRagged().has_value(); });
  Ragged ragged = policy ? policy.getRaggedAttr().getValue() : Ragged::Short;
  // Whoever overrides a layer's width wants it quantized.
  if (ragged == Ragged::Dense && decision.strength == Strength::Override)
    ragged = Ragged::Short;
  if (ragged == Ragged::Divisor)
    decision.group = growToDivisor(size, k);
  if (decision.quantized)
    decision.addReason(formatv("{0} does not divide {1}", size, k));
  if (ragged != Ragged::Dense || !std::exchange(decision.quantized, false))
    return success();
  // A layer of a quantized checkpoint is as its writer left it.
  Operation *module = param->getParentOp();
  if (!param.getCodec() ||
      getDialect(param).getRoundingAttrHelper().isAttrPresent(module)) {
    if (NameTemplate names = param.getNames(); !unfit.names.contains(names[0]))
      for (size_t member = 0; member < names.size(); ++member)
        unfit.names.insert(names[member]);
    unfit.divisor = std::gcd(unfit.divisor, std::gcd(size, k));
  }
  return success();
}

namespace {
struct ResolveGroups : qfuse::impl::ResolveGroupsPassBase<ResolveGroups> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ResolveGroups::runOnOperation() {
  Unfit unfit;
  auto decide = [&](ParamOp param, ArrayRef<RuleOp> rules, Decision &decision) {
    return decideGroup(param, rules, decision, unfit);
  };
  if (failed(decideLayers(getOperation(), decide)))
    return signalPassFailure();
  unfit.warn(getOperation());
}
