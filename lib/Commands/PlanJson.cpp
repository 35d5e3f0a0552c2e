//===- PlanJson.cpp - A plan for programs ---------------------------------===//

#include "qfuse/Commands/Plan.h"
#include "qfuse/Support/Authorship.h"

using namespace qfuse;

static Json toJson(const PlannedLayer &layer) {
  const Scheme &scheme = layer.scheme;
  bool isDense = scheme.isDense();
  return {{"name", layer.name},
          {"n", layer.n},
          {"k", layer.k},
          {"quantized", !isDense},
          {"bits", isDense ? 8 * bytesOf(scheme.floats) : scheme.bits},
          {"group_size", isDense ? Json() : Json(scheme.group)},
          {"bytes", layer.bytes},
          {"reason", layer.reason},
          {"kind", stringifyLayerKind(layer.kind).str()},
          {"offset",
           isDense ? Json() : Json(stringifyOffsetKind(scheme.offset).str())},
          {"float_type", nameOf(scheme.floats).str()},
          {"float_type_assumed", layer.isAssumed},
          {"bias", layer.bias},
          {"table", isDense ? Json() : Json(scheme.table.name())},
          {"span", scheme.levels.span},
          {"inner_bits", scheme.levels.bits},
          {"factor", scheme.sides.factor},
          {"order", scheme.sides.order},
          {"gains", scheme.sides.gains},
          {"rotation", scheme.sides.rotation},
          {"rank", scheme.sides.rank}};
}

void qfuse::printPlanJson(const Plan &plan, raw_ostream &out) {
  Scheme defaults = plan.defaults.value_or(Scheme());
  Json root = {{kGeneratorKey, kGeneratorName},
               {"format", plan.format},
               {"default", plan.defaults ? Json{{"bits", defaults.bits},
                                                {"group_size", defaults.group}}
                                         : Json()},
               {"layers", Json::array()},
               {"unmatched_rules", plan.unmatched},
               {"other_tensors", plan.otherTensors},
               {"not_reproduced", plan.unreproduced}};
  for (const PlannedLayer &layer : plan.layers)
    root["layers"].push_back(toJson(layer));
  if (!plan.rules.empty())
    root["presets"] = plan.presets;
  for (RuleOp rule : plan.rules) {
    root["rules"].push_back({{"matches", describeSubject(rule)},
                             {"effect", describeEffect(rule)},
                             {"origin", rule.getOrigin().str()}});
    // The rule's own name shows that the layer exists, but not its shape.
    if (rule.getName() && rule.getAction() == RuleAction::Quantize)
      root["layers"].push_back(
          {{"name", rule.getNameAttr().str()},
           {"n", Json()},
           {"k", Json()},
           {"quantized", true},
           {"bits", rule.getBits().value_or(defaults.bits)},
           {"group_size", int64_t(rule.getGroup().value_or(defaults.group))},
           {"bytes", Json()},
           {"reason", rule.describe()}});
  }
  for (const auto &[key, use] : plan.keys)
    root["keys"][key] = nameOf(use).str();
  printJson(root, out);
}
