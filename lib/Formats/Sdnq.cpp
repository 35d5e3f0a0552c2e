//===- Sdnq.cpp - "quant_method": "sdnq", the config ----------------------===//
//
// SDNQ tests its lists against a module's name with ".weight" appended. The
// options that act only when writing (the minimum sizes, add_skip_keys, dynamic
// quantization) have left their results in those lists, so they are not applied
// again.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Format.h"

#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

namespace {

struct IntegerType {
  int64_t bits = 8;
  bool isUnsigned = false;
};

/// The options that `modules_quant_config` can override.
struct Options {
  IntegerType type;
  /// 0 is automatic.
  int64_t group = 0;
};

} // namespace

/// An automatic group is 2^bits times this.
static constexpr int64_t kLinearLevels = 4, kEmbeddingLevels = 2;

static IntegerType parseType(Keys &keys, StringRef key, StringRef name) {
  std::string lower = name.lower();
  StringRef rest = lower == "bool" ? "uint1" : StringRef(lower);
  IntegerType type;
  type.isUnsigned = rest.consume_front("u");
  if (!rest.consume_front("int") || rest.getAsInteger(10, type.bits) ||
      type.bits < 1 || type.bits > kMaxBits) {
    keys.reject(key, "names the type \"" + name +
                         "\", and qfuse supports only integers of 1 to 8 bits");
    return {};
  }
  type.isUnsigned |= type.bits == 1;
  return type;
}

static void setType(Rule &rule, IntegerType type) {
  rule.bits = type.bits;
  rule.offset = type.isUnsigned ? OffsetKind::Bias : OffsetKind::None;
}

/// A rule for one entry of a list of modules.
static Rule matching(RuleAction action, StringRef origin, StringRef entry,
                     Keys &keys) {
  Rule rule{.action = action,
            .origin = origin.str(),
            .entry = entry.str(),
            .suffix = ".weight"};
  if (entry.starts_with(".")) {
    rule.pattern = "^" + Regex::quote(entry.drop_front());
  } else if (entry.contains('*')) {
    // A star is any text, and a dot just before one is a real dot. The rest
    // is already a regular expression.
    std::string pattern;
    for (char c : entry) {
      if (c == '*' && pattern.ends_with('.'))
        pattern.insert(pattern.size() - 1, "\\");
      pattern += c == '*' ? std::string(".*") : std::string(1, c);
    }
    rule.pattern = "^(?:" + pattern + ")";
    if (Error error = Regex::compile(*rule.pattern).takeError())
      keys.reject(origin, "has a bad entry: " + toString(std::move(error)));
  } else if (entry.contains('.')) {
    rule.name = entry.str();
    rule.entry.reset();
  } else {
    rule.pattern = "(^|\\.)" + Regex::quote(entry) + "(\\.|$)";
  }
  return rule;
}

static Options readOptions(Keys &keys, std::optional<Options> inherited) {
  Options options = inherited.value_or(Options());
  if (!inherited || keys.has("weights_dtype"))
    options.type =
        parseType(keys, "weights_dtype", keys.string("weights_dtype"));
  if (const Json *group = keys.peek("group_size"); group && *group == -2)
    keys.refuse("group_size", "one scale per tensor");
  options.group = keys.integer("group_size", -1, kMaxDimension, options.group);

  keys.refuse("use_svd", "SVD corrections");
  keys.refuse("use_hadamard", "Hadamard rotations");
  keys.refuse("use_codebook", "codebooks");
  keys.refuse("use_quantized_matmul", "its transposed storage");
  keys.refuse("quant_conv", "quantized convolutions");
  // Tuning, devices, and the settings of what was just refused.
  keys.provenance({"add_skip_keys", "codebook_steps", "dynamic_loss_threshold",
                   "hadamard_group_size", "minimum_allowed_channel_size",
                   "minimum_allowed_numel", "modules_to_not_use_matmul",
                   "non_blocking", "quantization_device",
                   "quantized_matmul_dtype", "return_device", "sdnq_version",
                   "svd_rank", "svd_steps", "use_dynamic_quantization",
                   "use_grad_ckpt", "use_quantized_matmul_conv",
                   "use_static_quantization", "use_stochastic_rounding"});
  return options;
}

static void addOptions(std::vector<Rule> &rules, Rule rule, Options options) {
  setType(rule, options.type);
  rule.base = true;
  rule.ragged = Ragged::Divisor;
  if (options.group != 0) {
    rule.group = options.group;
  } else {
    rules.push_back(rule);
    rules.back().kind = LayerKind::Embedding;
    rules.back().groupPerLevel = kEmbeddingLevels;
    rule.groupPerLevel = kLinearLevels;
  }
  rules.push_back(rule);
}

/// A key is a type, or a floor such as "minimum_6bit" or "minimum_uint6".
static void addTypes(std::vector<Rule> &rules, StringRef key, Keys entry,
                     Keys &keys) {
  std::string lower = key.lower();
  StringRef name = lower;
  bool isFloor = name.consume_front("minimum");
  name = name.ltrim('_');
  isFloor |= name.consume_back("bits") || name.consume_back("bit");
  name = name.rtrim('_');
  bool isBare = isFloor && llvm::all_of(name, llvm::isDigit);
  IntegerType type =
      parseType(entry, key, isBare ? ("int" + name).str() : name.str());
  type.isUnsigned |= isFloor && type.bits <= 4;
  for (const std::string &module : entry.strings(key)) {
    rules.push_back(
        matching(RuleAction::Set, "modules_dtype_dict", module, keys));
    setType(rules.back(), type);
    rules.back().floor = isFloor;
  }
}

QuantConfig qfuse::importSdnq(Keys keys) {
  QuantConfig config{.codec = &kSdnqCodec};
  keys.string("quant_method", "");
  Options defaults = readOptions(keys, std::nullopt);
  keys.restates("is_integer", true, "'weights_dtype'");
  keys.restates("is_unsigned", defaults.type.isUnsigned, "'weights_dtype'");
  keys.refuse("is_training", "training checkpoints");
  if (keys.boolean("dequantize_fp32", true))
    config.scaleType = FloatKind::F32;
  config.defaultBits = defaults.type.bits;
  config.defaultGroup =
      defaults.group ? defaults.group : kLinearLevels << defaults.type.bits;

  std::vector<Rule> &rules = config.rules;
  for (const std::string &module : keys.strings("modules_to_not_convert"))
    rules.push_back(
        matching(RuleAction::Skip, "modules_to_not_convert", module, keys));
  rules.push_back({.action = RuleAction::Quantize,
                   .origin = "default",
                   .kind = LayerKind::Linear});
  if (keys.boolean("quant_embedding", false))
    rules.push_back({.action = RuleAction::Quantize,
                     .origin = "quant_embedding",
                     .kind = LayerKind::Embedding});

  // A type from the first of these beats one from the second.
  keys.forEachEntry("modules_dtype_dict", [&](StringRef key, Keys entry) {
    addTypes(rules, key, std::move(entry), keys);
  });
  keys.forEachEntry("modules_quant_config", [&](StringRef module, Keys entry) {
    Keys overrides = entry.object(module);
    overrides.provenance({"dequantize_fp32"});
    addOptions(rules,
               matching(RuleAction::Set, "modules_quant_config", module, keys),
               readOptions(overrides, defaults));
  });
  addOptions(rules, {.action = RuleAction::Set, .origin = "default"}, defaults);

  int64_t weights = keys.as(KeyUse::Provenance)
                        .integer("minimum_allowed_numel", 0, INT64_MAX, 16384);
  int64_t channels =
      keys.as(KeyUse::Provenance)
          .integer("minimum_allowed_channel_size", 0, INT64_MAX, 32);
  config.leavesDense = [=](int64_t n, int64_t k) {
    return n * k < weights || k < channels;
  };
  return config;
}

Error qfuse::recordSdnq(Written &written) {
  Json settings = written.policy, own = Json::object(), skipped = Json::array();
  bool hasHead = false, hasEmbedding = false;
  for (const Written::Layer &layer : written.layers) {
    const Scheme &scheme = layer.scheme;
    std::string name = layer.name + ".weight";
    std::string type = formatv(
        "{0}int{1}", scheme.offset == OffsetKind::None ? "" : "u", scheme.bits);
    hasHead |= layer.name.ends_with("lm_head");
    if (scheme.isDense())
      skipped.push_back(name);
    else if (settings["weights_dtype"] != type ||
             settings.value("group_size", Json()) != scheme.group)
      own[name] = {{"weights_dtype", type}, {"group_size", scheme.group}};
    hasEmbedding |= !scheme.isDense() && layer.kind == LayerKind::Embedding;
  }
  // The loader sees a tied head as a Linear, and would look for its tensors.
  if (!hasHead && written.files["config.json"].value("tie_word_embeddings",
                                                     Json()) == true) {
    if (hasEmbedding)
      return fail("SDNQ cannot load a quantized embedding that is tied to the "
                  "head\nnote: --set 'embed=skip' leaves it dense");
    skipped.push_back("lm_head.weight");
  }
  if (hasEmbedding)
    settings["quant_embedding"] = true;
  settings["quant_method"] = "sdnq";
  settings["modules_to_not_convert"] = std::move(skipped);
  settings["modules_dtype_dict"] = Json::object();
  settings["modules_quant_config"] = std::move(own);
  written.files["config.json"]["quantization_config"] = settings;
  written.files["quantization_config.json"] = std::move(settings);
  return Error::success();
}
