//===- AutoRound.cpp - "quant_method": "auto-round", the config -----------===//
//
// Linears inside the model's decoder blocks take the top-level settings. A key
// of `extra_config` that equals a module's name applies to that module alone,
// and beats the other keys, which are regular expressions.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"

#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

namespace {

struct PackingFormat {
  StringRef name;
  const Codec *codec;
};

} // namespace

static constexpr PackingFormat kPackings[] = {
    {"auto_round:auto_gptq", &kGptqCodec},
    {"auto_round:gptq", &kGptqCodec},
    {"auto", &kGptqCodec},
    {"auto_round", &kGptqV2Codec},
    {"auto_round:gptqmodel", &kGptqV2Codec},
    {"auto_round:auto_awq", &kAwqGemmCodec},
    {"auto_round:awq", &kAwqGemmCodec},
    {"auto_round:llm_compressor", &kCompressedTensorsCodec},
    {"auto_round:fp8", &kFp8Codec},
    {"auto_round:fp8_static", &kFp8Codec},
};

/// `data_type` is an integer's, or MX's, NVFP4's or a plain FP8's.
static void readDataType(Keys &keys, Rule &rule, StringRef inherited) {
  std::string name = keys.string("data_type", inherited);
  Regex known =
      cantFail(Regex::compile("^(int(_a?sym)?|mx_fp[48]?(_rceil)?|nv_fp4?(_"
                              "with_static_gs)?|(block_)?fp8?(_sym|_e5m2)?)$"));
  bool isInteger = StringRef(name).starts_with("int");
  if (!llvm::expectedToOptional(known.search(name)).value_or(false) ||
      (!isInteger && rule.bits != 4 && rule.bits != 8))
    keys.reject("data_type",
                "is \"" + name +
                    "\", which qfuse does not support at this width");
  rule.table = {};
  if (!isInteger) {
    rule.table = rule.bits == 4                      ? kE2M1
                 : StringRef(name).ends_with("e5m2") ? kE5M2
                                                     : kE4M3;
    rule.offset = OffsetKind::None;
  }
  if (StringRef(name).starts_with("nv_"))
    rule.sides = {.factor = true};
}

/// Reads the settings of the top level or of one entry over those in `rule`.
static void readAutoRoundSettings(Keys &keys, Rule &rule,
                                  ArrayRef<int64_t> widths, StringRef dataType,
                                  QuantConfig &config) {
  rule.bits = keys.oneOf("bits", widths, rule.bits);
  const Json *group = keys.peek("group_size");
  rule.group = group && group->is_array()
                   ? readBlock(keys, "group_size", config)
                   : keys.integer("group_size", -1, kMaxDimension, rule.group);
  // One scale for the tensor is read as one for each row.
  if (rule.group == 0)
    rule.group = kPerChannel;
  rule.offset = keys.boolean("sym", rule.offset != OffsetKind::Zero)
                    ? OffsetKind::None
                    : OffsetKind::Zero;
  keys.provenance({"act_data_type", "act_dynamic", "act_group_size", "act_sym",
                   "scale_dtype"});
  if (rule.bits > kMaxBits) {
    keys.provenance(
        {"data_type", "act_bits", "super_bits", "super_group_size"});
    return;
  }
  readDataType(keys, rule, dataType);
  if (keys.as(KeyUse::Checked).integer("act_bits", 1, 32, 16) < 16)
    keys.unreproduced("act_bits");
  keys.refuse("super_bits", "quantized scales");
  keys.refuse("super_group_size", "quantized scales");
}

static void appendPrefixes(const Json &value,
                           std::vector<std::string> &prefixes,
                           function_ref<void()> reject) {
  if (value.is_array()) {
    for (const Json &element : value)
      appendPrefixes(element, prefixes, reject);
  } else if (const auto *text = value.get_ptr<const std::string *>()) {
    for (StringRef prefix : llvm::split(*text, ','))
      if (!prefix.trim().empty())
        prefixes.push_back(prefix.trim().str());
  } else {
    reject();
  }
}

/// One rule for each decoder block prefix. A prefix need not end at a dot.
static std::vector<Rule> readBlocks(Keys &keys) {
  std::vector<Rule> rules;
  for (StringRef key :
       {"quant_block_list", "block_name_to_quantize", "to_quant_block_names"}) {
    const Json *value = keys.any(key);
    std::vector<std::string> prefixes;
    if (value && rules.empty())
      appendPrefixes(*value, prefixes, [&] {
        keys.reject(key, "must be a string or a list of them");
      });
    for (const std::string &prefix : prefixes)
      rules.push_back({.action = RuleAction::Quantize,
                       .origin = key.str(),
                       .entry = prefix,
                       .pattern = "^" + Regex::quote(prefix),
                       .kind = LayerKind::Linear});
  }
  if (rules.empty())
    rules.push_back({.action = RuleAction::Quantize,
                     .origin = "default",
                     .pattern = kAnyBlock.str(),
                     .kind = LayerKind::Linear});
  return rules;
}

/// Turns the keys that name no module into patterns, behind those that do.
static void bindKeys(QuantConfig &config, const ModuleNames &modules,
                     const std::string &inBlocks, Log &log) {
  for (Rule &rule : config.rules) {
    if (!rule.name || modules.names.contains(*rule.name))
      continue;
    std::string key = *rule.name;
    bool isPlain = key.find_first_of("*+?^$()[]{}|\\") == std::string::npos;
    if (isPlain && modules.names.empty())
      continue;
    if (Error error = Regex::compile(key).takeError()) {
      log.warning("extra_config: " + toString(std::move(error)));
      continue;
    }
    // The module `gate` may exist unseen, and then must not catch `gate_proj`.
    rule.pattern = isPlain && !modules.isComplete ? key + R"((\.|$))" : key;
    rule.entry = key;
    rule.name.reset();
    rule.kind = LayerKind::Linear;
    rule.prefer = inBlocks;
  }
  std::vector<Rule> exact, others;
  for (Rule &rule : config.rules)
    (rule.name ? exact : others).push_back(std::move(rule));
  llvm::append_range(exact, others);
  config.rules = std::move(exact);
}

QuantConfig qfuse::importAutoRound(Keys keys) {
  QuantConfig config{.scaleType = FloatKind::F16};
  keys.string("quant_method", "");
  std::string dataType = keys.string("data_type", "int");
  std::string name = keys.refuseOtherThan(
      "packing_format",
      llvm::map_to_vector(kPackings, [](const PackingFormat &packing) {
        return packing.name;
      }));
  config.codec = &kGptqCodec;
  for (const PackingFormat &packing : kPackings)
    if (packing.name == name)
      config.codec = packing.codec;
  if (!keys.has("packing_format") && StringRef(dataType).contains("fp"))
    config.codec = &kFp8Codec;
  config.isWritable = name != "auto_round:gptqmodel"; // It has a `g_idx`.
  keys.provenance({"fmt", "weight_block_size"});
  keys.unreproduced("activation_scheme");
  keys.unreproduced("static_kv_dtype");
  keys.unreproduced("static_attention_dtype");
  keys.refuse("backend", "the packings of AutoRound 0.4");
  keys.refuse("hadamard_config", "Hadamard rotations");
  keys.refuse("rotation_config", "rotations");
  ignoreTuning(keys);

  Rule defaults{
      .action = RuleAction::Set, .origin = "default", .ragged = Ragged::Short};
  readAutoRoundSettings(keys, defaults, {2, 3, 4, 8}, dataType, config);
  if (!defaults.table.isInteger() && config.codec->storesZeros)
    keys.reject("data_type",
                "is \"" + dataType + "\", but '" + name + "' packs integers");
  config.defaultBits = defaults.bits.value_or(0);
  config.defaultGroup = defaults.group.value_or(0);

  keys.forEachEntry("extra_config", [&](StringRef key, Keys entry) {
    Keys overrides = entry.object(key);
    Rule rule = defaults;
    readAutoRoundSettings(overrides, rule, {2, 3, 4, 8, 16, 32}, dataType,
                          config);
    rule.action = RuleAction::Quantize;
    if (rule.bits > kMaxBits)
      rule = {.action = RuleAction::Skip};
    else if (overrides.json().empty())
      rule = {.action = RuleAction::Set};
    rule.origin = "extra_config";
    rule.name = key.str();
    config.rules.push_back(rule);
  });

  SmallVector<std::string> blockPatterns;
  for (const Rule &rule : readBlocks(keys)) {
    config.rules.push_back(rule);
    blockPatterns.push_back(rule.pattern.value_or(""));
  }
  config.rules.push_back(defaults);
  config.bind = [inBlocks = llvm::join(blockPatterns, "|")](
                    QuantConfig &config, const ModuleNames &modules, Log &log) {
    bindKeys(config, modules, inBlocks, log);
    return Error::success();
  };
  config.leavesDense = [](int64_t n, int64_t k) {
    return n % 32 != 0 || k % 32 != 0;
  };
  return config;
}

Error qfuse::recordAutoRound(Written &written) {
  Json settings = written.policy, extra = Json::object();
  KeyLedger ledger("");
  Keys keys(ledger, written.policy);
  SmallVector<Regex> blocks;
  for (const Rule &rule : readBlocks(keys)) {
    QFUSE_ASSIGN(Regex block, Regex::compile(rule.pattern.value_or("")));
    blocks.push_back(std::move(block));
  }
  settings["quant_method"] = "auto-round";
  settings.emplace("packing_format", "auto_round:auto_gptq");
  settings.emplace("sym", true);
  Json usual = {{"bits", settings["bits"]},
                {"group_size", settings["group_size"]},
                {"sym", settings["sym"]}};

  for (const Written::Layer &layer : written.layers) {
    const Scheme &scheme = layer.scheme;
    bool isInBlock = blocks.empty();
    for (const Regex &block : blocks) {
      QFUSE_ASSIGN(bool isInThis, block.search(layer.name));
      isInBlock |= isInThis;
    }
    Json own = {{"bits", scheme.bits},
                {"group_size", scheme.group},
                {"sym", scheme.offset == OffsetKind::None}};
    if (layer.kind != LayerKind::Linear && !scheme.isDense())
      return fail("'{0}' is an embedding, which AutoRound cannot store",
                  layer.name);
    if (scheme.isDense() && isInBlock)
      extra[layer.name] = {{"bits", 16}, {"data_type", "float"}};
    else if (!scheme.isDense() && (own != usual || !isInBlock))
      extra[layer.name] = own;
  }
  settings.erase("extra_config");
  if (!extra.empty())
    settings["extra_config"] = std::move(extra);
  written.files["config.json"]["quantization_config"] = settings;
  written.files["quantization_config.json"] = std::move(settings);
  return Error::success();
}
