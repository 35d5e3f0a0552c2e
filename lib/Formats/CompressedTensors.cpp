//===- CompressedTensors.cpp - The config of compressed-tensors -----------===//
//
// Each group of settings lists its targets: full names, patterns after "re:",
// or the classes of modules. `ignore` beats them all; then names beat patterns,
// and patterns classes. Among patterns the one that sorts first wins.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"

#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace qfuse;

static Rule matchTarget(RuleAction action, Keys &keys, StringRef key,
                        StringRef target) {
  if (target.starts_with("re:"))
    return matchPattern(action, keys, key, target,
                        "^(?:" + target.drop_front(3) + ")");
  Rule rule{.action = action, .origin = key.str()};
  if (target == "Linear" || target == "Embedding")
    rule.kind = target == "Linear" ? LayerKind::Linear : LayerKind::Embedding;
  else
    rule.name = target.str();
  return rule;
}

/// Tensors do not say of which class their module was.
static bool isUnknownClass(const Rule &rule) {
  return rule.name && !rule.name->empty() &&
         llvm::isUpper(rule.name->front()) &&
         !StringRef(*rule.name).contains('.');
}

static Rule readWeights(Keys keys, QuantConfig &config) {
  Rule rule{.sides = Sides()};
  bool isFloat = keys.refuseOtherThan("type", {"int", "float"}) == "float";
  rule.bits = isFloat ? keys.oneOf("num_bits", {4, 8}, 8)
                      : keys.integer("num_bits", 1, kMaxBits, 8);
  if (isFloat)
    rule.table = rule.bits == 4 ? kE2M1 : kE4M3;
  rule.offset =
      keys.boolean("symmetric", true) ? OffsetKind::None : OffsetKind::Zero;

  int64_t group = readGroup(keys, "group_size", kPerChannel);
  std::string strategy = keys.refuseOtherThan(
      "strategy", {"group", "tensor", "channel", "block", "tensor_group"});
  keys.provenance({"block_structure"});
  rule.group = StringRef(strategy).ends_with("group") ? group : kPerChannel;
  if (strategy == "block")
    rule.group = readBlock(keys, "block_structure", config);
  rule.sides->factor = strategy == "tensor_group";
  if (const Json *order = keys.any("actorder"))
    rule.sides->order =
        *order == "group" || *order == "dynamic" || *order == true;
  keys.refuse("dynamic", "weights that are quantized at run time");
  keys.provenance({"observer", "observer_kwargs", "scale_dtype", "zp_dtype"});
  return rule;
}

/// A group may be just a list of targets, under a preset's name.
static Rule readPreset(StringRef name, Keys &entry, QuantConfig &config) {
  std::string upper = name.upper();
  StringRef rest = upper;
  Rule rule{.group = kPerChannel, .sides = Sides(), .offset = OffsetKind::None};
  int64_t bits = 8;
  if (rest.starts_with("MXFP4") || rest.starts_with("MXFP8") ||
      rest.starts_with("NVFP4")) {
    bits = rest[4] - '0';
    rule.table = bits == 4 ? kE2M1 : kE4M3;
    rule.sides->factor = rest.starts_with("NV");
    rule.group = rule.sides->factor ? 16 : 32;
  } else if (rest.starts_with("FP8")) {
    rule.table = kE4M3;
    if (rest == "FP8_BLOCK")
      rule.group = config.blockRows.emplace_back(128);
  } else if (rest.consume_front("W") && !rest.consumeInteger(10, bits) &&
             bits >= 1 && bits <= kMaxBits) {
    rule.group = bits == 8 && rest == "A8" ? kPerChannel : 128;
    rule.offset = rest.ends_with("_ASYM") ? OffsetKind::Zero : OffsetKind::None;
  } else if (rest != "INT8") {
    entry.reject(name, "is a list, and names no preset that qfuse knows");
  }
  rule.bits = bits;
  if (!StringRef(upper).contains("A16"))
    entry.unreproduced(name);
  return rule;
}

static void checkFormat(Keys &keys) {
  keys.refuseOtherThan("format",
                       {"pack-quantized", "int-quantized", "float-quantized",
                        "naive-quantized", "nvfp4-pack-quantized",
                        "mxfp4-pack-quantized", "mxfp8-quantized",
                        "mixed-precision", "dense", "fakequant"});
}

/// A transform of the weights is already in them. Any other needs a step at run
/// time.
static void checkTransforms(Keys keys) {
  keys.forEachEntry("config_groups", [&](StringRef name, Keys entry) {
    Keys group = entry.object(name);
    for (Keys step : group.objects("apply")) {
      step.refuseOtherThan("location", {"weight_input", "weight_output"});
      step.provenance({"ignore", "inverse", "targets"});
    }
    group.provenance(
        {"head_dim", "precision", "randomize", "requires_grad", "type"});
  });
}

QuantConfig qfuse::importCompressedTensors(Keys keys) {
  QuantConfig config{.codec = &kCompressedTensorsCodec};
  keys.string("quant_method", "");
  checkFormat(keys);
  checkTransforms(keys.object("transform_config").as(KeyUse::Checked));
  Keys sparsity = keys.object("sparsity_config");
  sparsity.refuseOtherThan("format", {"dense"});
  sparsity.provenance({"global_sparsity", "ignore",
                       "registry_requires_subclass", "sparsity_structure",
                       "targets"});
  keys.unreproduced("kv_cache_scheme");
  keys.provenance({"global_compression_ratio", "moe_sparsity_config",
                   "quantization_status", "version"});
  ignoreTuning(keys);

  // Sorted by their text. A later group takes a target from an earlier one.
  std::map<std::string, Rule> targets;
  std::optional<Rule> defaults;
  keys.forEachEntry("config_groups", [&](StringRef name, Keys entry) {
    std::vector<std::string> listed;
    Rule settings{.action = RuleAction::Skip};
    if (entry.json().is_array()) {
      listed = entry.strings(name);
      settings = readPreset(name, entry, config);
    } else {
      Keys group = entry.object(name);
      listed = group.strings("targets");
      checkFormat(group);
      group.unreproduced("input_activations");
      group.unreproduced("output_activations");
      if (Keys weights = group.object("weights"); group.has("weights"))
        settings = readWeights(weights, config);
    }
    if (settings.bits) {
      settings.action = RuleAction::Quantize;
      defaults = defaults.value_or(settings);
    }
    for (const std::string &target : listed) {
      Rule match = matchTarget(settings.action, keys, "config_groups", target);
      Rule &rule = targets[target] = settings;
      rule.origin = name;
      std::tie(rule.entry, rule.name, rule.pattern, rule.kind) =
          std::tie(match.entry, match.name, match.pattern, match.kind);
    }
  });
  if (!defaults) {
    keys.reject("config_groups", "has no group that quantizes weights");
    return config;
  }

  for (const std::string &target : keys.strings("ignore"))
    config.rules.push_back(
        matchTarget(RuleAction::Skip, keys, "ignore", target));
  auto addIf = [&](function_ref<bool(const Rule &)> isNext) {
    llvm::append_range(
        config.rules,
        llvm::make_filter_range(llvm::make_second_range(targets), isNext));
  };
  addIf([](const Rule &rule) { return rule.name && !isUnknownClass(rule); });
  addIf([](const Rule &rule) { return rule.pattern.has_value(); });
  config.rules.push_back(guessDense());
  addIf([](const Rule &rule) { return rule.kind.has_value(); });
  for (Rule rule : llvm::make_second_range(targets)) {
    if (!isUnknownClass(rule))
      continue;
    rule.name.reset();
    rule.strength = Strength::Guess;
    config.rules.push_back(rule);
  }
  addDefaults(config, *defaults);
  return config;
}

static Json describeWeights(const Scheme &scheme) {
  bool isGrouped = scheme.group != kPerChannel;
  return {{"num_bits", scheme.bits},
          {"type", "int"},
          {"symmetric", scheme.offset == OffsetKind::None},
          {"strategy", isGrouped ? "group" : "channel"},
          {"group_size", isGrouped ? Json(scheme.group) : Json()}};
}

Error qfuse::recordCompressedTensors(Written &written) {
  std::map<Json, Json> namesByWeights;
  // Loaders take a tied head for a linear too.
  std::set<std::string> ignored = {"lm_head"};
  bool hasOnlyLinears = true;
  for (const Written::Layer &layer : written.layers) {
    bool isLinear = layer.kind == LayerKind::Linear;
    if (layer.scheme.isDense()) {
      if (isLinear)
        ignored.insert(layer.name);
      continue;
    }
    ignored.erase(layer.name);
    hasOnlyLinears &= isLinear;
    namesByWeights[describeWeights(layer.scheme)].push_back(layer.name);
  }
  // For the layers that it joins, vLLM lets a class beat a name. So a class is
  // named only where there is one group.
  if (namesByWeights.size() == 1 && hasOnlyLinears)
    namesByWeights.begin()->second = Json::array({"Linear"});
  Json groups;
  for (const auto &[weights, names] : namesByWeights) {
    std::string key = formatv("group_{0}", groups.size());
    groups[key] = {
        {"format", "pack-quantized"}, {"targets", names}, {"weights", weights}};
  }
  written.files["config.json"]["quantization_config"] = {
      {"quant_method", "compressed-tensors"},
      {"format", "pack-quantized"},
      {"quantization_status", "compressed"},
      {"config_groups", groups},
      {"ignore", ignored}};
  return Error::success();
}
