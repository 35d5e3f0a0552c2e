//===- Plan.h - What qfuse plan reports -----------------------------------===//

#ifndef QFUSE_COMMANDS_PLAN_H
#define QFUSE_COMMANDS_PLAN_H

#include "qfuse/Checkpoint/Keys.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

struct PlannedLayer {
  std::string name;
  LayerKind kind;
  int64_t n, k;
  Scheme scheme;
  bool bias;
  /// Whether the float type is a guess.
  bool isAssumed;
  int64_t bytes;
  std::string reason;
  /// Empty unless kernels were asked for.
  std::string kernel;
};

struct PlanTotals {
  void add(const PlannedLayer &layer) {
    layers += 1;
    weights += layer.n * layer.k;
    bytes += layer.bytes;
  }
  std::string getBitsPerWeight() const {
    return formatv("{0:F2}", 8 * double(bytes) / double(weights));
  }

  int64_t layers = 0, weights = 0, bytes = 0;
};

struct Plan {
  std::string input, format;
  /// What the kernels are for.
  std::string target;
  std::optional<Scheme> defaults;
  std::vector<PlannedLayer> layers;
  /// Left only if there are no layers.
  SmallVector<RuleOp> rules;
  /// Those that would give such rules their shapes.
  std::vector<std::string> presets;
  std::vector<std::string> unmatched, otherTensors, unreproduced;
  /// Empty unless they were asked for.
  std::vector<std::pair<std::string, KeyUse>> keys;
};

/// What a rule matches, as its config spells that.
std::string describeSubject(RuleOp rule);
/// What it does to its matches.
std::string describeEffect(RuleOp rule);

/// "4", or "4 nf4, order".
std::string describeCodes(const Scheme &scheme);
/// "64", "channel", or nothing if it is dense.
std::string describeGroup(const Scheme &scheme);

void printPlanHtml(const Plan &plan, raw_ostream &out);
void printPlanJson(const Plan &plan, raw_ostream &out);
void printPlanText(const Plan &plan, raw_ostream &out);

} // namespace qfuse

#endif // QFUSE_COMMANDS_PLAN_H
