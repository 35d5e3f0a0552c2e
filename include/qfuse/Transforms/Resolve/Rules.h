//===- Rules.h - Which rules match which layers ---------------------------===//

#ifndef QFUSE_TRANSFORMS_RESOLVE_RULES_H
#define QFUSE_TRANSFORMS_RESOLVE_RULES_H

#include "qfuse/Transforms/Params.h"

namespace qfuse {

/// The rules that match one layer, in order.
using MatchingRules = SmallVector<RuleOp, 4>;

struct RuleMatches {
  static std::optional<RuleMatches> compute(mlir::ModuleOp module);

  /// The rules of those entries that match no module by any of their rules.
  SmallVector<RuleOp> findUnmatched(mlir::ModuleOp module) const;

  /// For each member of each parameter.
  llvm::DenseMap<ParamOp, std::vector<MatchingRules>> members;
  /// For each layer of each `qfuse.sensitivity`.
  llvm::DenseMap<SensitivityOp, std::vector<MatchingRules>> measured;
  /// Every rule that matches some module, a layer or not.
  llvm::DenseSet<RuleOp> used;
};

/// A parameter's `choice` and `reason` while a pass works on them.
struct Decision {
  bool quantized = false;
  int64_t bits = 0, group = 0;
  OffsetKind offset = OffsetKind::None;
  Strength strength = Strength::Guess;
  std::string reason;
  Table table = {};
  Sides sides = {};
  bool dropped = false;

  static Decision of(ParamOp param);
  void applyTo(ParamOp param) const;

  /// Notes that `rule` took part. One that matches everything adds no reason
  /// of its own.
  void credit(RuleOp rule);
  void addReason(const Twine &text);
};

/// How the config spells the rule; null for one of the format's own.
mlir::StringAttr getSpelling(RuleOp rule);

/// The first rule that satisfies `gives`, or null.
RuleOp findFirst(ArrayRef<RuleOp> rules, function_ref<bool(RuleOp)> gives);

/// Reports that `rule` overrides what the config and the tensors agree on.
mlir::LogicalResult emitOverrideError(ParamOp param, RuleOp rule,
                                      const Twine &stored);

/// Lets `decide` edit the decision for each layer that is not yet resolved,
/// and splits the stacks whose members then differ in more than their reason.
mlir::LogicalResult decideLayers(
    mlir::ModuleOp module,
    function_ref<mlir::LogicalResult(ParamOp, ArrayRef<RuleOp>, Decision &)>
        decide);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_RESOLVE_RULES_H
