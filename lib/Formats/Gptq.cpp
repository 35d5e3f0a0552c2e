//===- Gptq.cpp - The configs of AutoGPTQ, GPTQModel and Optimum ----------===//
//
// Linears inside the model's decoder blocks are quantized. `dynamic` is matched
// as GPTQModel does: exclusions first, and then the first pattern that matches
// at the start of a name, whose omitted fields come from the top level.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"

#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"

#include <set>

using namespace qfuse;

namespace {

struct Settings {
  std::optional<int64_t> bits;
  int64_t group = kPerChannel;
  bool isSymmetric = true, sortsColumns = false, hasStaticGroups = false;
};

} // namespace

static Settings readGptqSettings(Keys &keys, Settings settings) {
  StringRef bits = chooseSynonym(keys, {"bits", "w_bit", "wbits"});
  if (const Json *width = keys.peek(bits); width && *width >= 5 && *width <= 7)
    keys.refuse(bits, "the planar layout of 5, 6 and 7 bits");
  settings.bits = keys.oneOf(bits, {2, 3, 4, 8}, settings.bits);
  settings.group =
      readGroup(keys, chooseSynonym(keys, {"group_size", "q_group_size"}),
                settings.group);
  settings.isSymmetric = keys.boolean("sym", settings.isSymmetric);
  settings.sortsColumns = keys.boolean("desc_act", settings.sortsColumns);
  settings.hasStaticGroups =
      keys.boolean("static_groups", settings.hasStaticGroups);
  keys.refuse("adapter", "low-rank adapters");
  keys.provenance({"act_group_aware", "damp_auto_increment", "damp_percent",
                   "mse", "true_sequential"});
  return settings;
}

static Rule withSettings(Rule rule, const Settings &settings) {
  rule.bits = settings.bits;
  rule.group = settings.group;
  rule.offset = settings.isSymmetric ? OffsetKind::None : OffsetKind::Zero;
  rule.sides = {.order = settings.sortsColumns && !settings.hasStaticGroups &&
                         settings.group != kPerChannel};
  return rule;
}

static void readDynamic(Keys &keys, const Settings &defaults,
                        std::vector<Rule> &rules) {
  std::vector<Rule> overrides;
  keys.forEachEntry("dynamic", [&](StringRef key, Keys entry) {
    StringRef pattern = key;
    bool excludes = pattern.consume_front("-:");
    pattern.consume_front("+:");
    Rule rule = matchPattern(excludes ? RuleAction::Skip : RuleAction::Set,
                             keys, "dynamic", key, "^(?:" + pattern + ")");
    if (excludes) {
      entry.any(key);
      return rules.push_back(rule);
    }
    Keys own = entry.object(key);
    overrides.push_back(withSettings(rule, readGptqSettings(own, defaults)));
  });
  llvm::append_range(rules, overrides);
}

static void readModules(Keys &keys, std::vector<Rule> &rules) {
  constexpr StringLiteral kKey = "modules_in_block_to_quantize";
  Rule inBlocks{.action = RuleAction::Quantize,
                .origin = "default",
                .pattern = kAnyBlock.str(),
                .kind = LayerKind::Linear};
  const Json *listed = keys.any(kKey);
  if (!listed || listed->empty()) {
    rules.push_back(guessDense());
    return rules.push_back(inBlocks);
  }
  for (const Json &name : listed->flatten()) {
    if (!name.is_string())
      return keys.reject(kKey, "must be a list of lists of names");
    inBlocks.origin = kKey;
    inBlocks.entry = name.get<std::string>();
    inBlocks.pattern = R"(\d\..*)" + Regex::quote(*inBlocks.entry) + "$";
    rules.push_back(inBlocks);
  }
}

QuantConfig qfuse::importGptq(Keys keys) {
  QuantConfig config{.scaleType = FloatKind::F16};
  keys.string(chooseSynonym(keys, {"quant_method", "method"}), "");
  std::string layout =
      keys.refuseOtherThan(chooseSynonym(keys, {"checkpoint_format", "format"}),
                           {"gptq", "gptq_v2"});
  config.codec = layout == "gptq_v2" ? &kGptqV2Codec : &kGptqCodec;
  keys.refuseOtherThan("pack_dtype", {"int32", "int16", "int8"});
  keys.refuse("is_marlin_format", "Marlin's layout");
  keys.refuse("rotation", "GPTQModel's rotations");
  ignoreTuning(keys);
  keys.provenance({"backend", "block_name_to_quantize", "cache_block_outputs",
                   "data_type", "disable_exllama", "exllama_config",
                   "max_input_length", "meta", "model_file_base_name",
                   "model_name_or_path", "model_seqlen",
                   "module_name_preceding_first_block", "pad_token_id",
                   "tokenizer", "use_cuda_fp16", "use_exllama"});

  Settings defaults = readGptqSettings(keys, {});
  readDynamic(keys, defaults, config.rules);
  if (keys.boolean("lm_head", false))
    config.rules.push_back({.action = RuleAction::Quantize,
                            .origin = "lm_head",
                            .pattern = kHead.str()});
  config.rules.push_back({.action = RuleAction::Skip,
                          .origin = "outside the language model",
                          .pattern = kOutsideLanguageModel.str(),
                          .strength = Strength::Guess});
  readModules(keys, config.rules);
  addDefaults(config, withSettings({}, defaults));
  config.leavesDense = [](int64_t n, int64_t k) {
    return n % 32 != 0 || k % 32 != 0;
  };
  return config;
}

static Json spellGptqSettings(const Scheme &scheme) {
  return {{"bits", scheme.bits},
          {"group_size", scheme.group},
          {"sym", scheme.offset == OffsetKind::None}};
}

/// vLLM looks up the name of the module that it joins the layers into.
static std::string matchJoined(StringRef joined,
                               ArrayRef<const Written::Layer *> layers) {
  std::set<std::string> patterns = {Regex::quote(joined)};
  for (const Written::Layer *layer : layers)
    patterns.insert(ExpertName::parse(layer->name)
                        ? Regex::quote(joined) + R"(\..*)"
                        : Regex::quote(layer->name));
  return "(?:" + llvm::join(patterns, "|") + ")";
}

/// The layers that differ from `usual`. Loaders assume that for all in blocks.
static Json listDynamic(const Written &written, const Scheme &usual) {
  std::map<std::string, SmallVector<const Written::Layer *>> byJoinedName;
  for (const Written::Layer &layer : written.layers)
    if (!layer.scheme.isDense() || Regex::matchesBuiltIn(kAnyBlock, layer.name))
      byJoinedName[getJoinedName(layer.name)].push_back(&layer);
  Json dynamic = Json::object();
  auto add = [&](const std::string &pattern, const Scheme &scheme) {
    if (scheme.isDense())
      dynamic["-:" + pattern + "$"] = Json::object();
    else if (scheme != usual)
      dynamic["+:" + pattern + "$"] = spellGptqSettings(scheme);
  };
  for (const auto &[joined, layers] : byJoinedName) {
    if (llvm::all_equal(
            llvm::map_range(layers, std::mem_fn(&Written::Layer::scheme))))
      add(matchJoined(joined, layers), layers.front()->scheme);
    else
      for (const Written::Layer *layer : layers)
        add(Regex::quote(layer->name), layer->scheme);
  }
  return dynamic;
}

Error qfuse::recordGptq(Written &written) {
  bool hasHead = false;
  for (const Written::Layer &layer : written.layers) {
    if (layer.scheme.isDense())
      continue;
    if (layer.kind != LayerKind::Linear)
      return fail("'{0}' is an embedding, which GPTQ cannot store", layer.name);
    hasHead |= Regex::matchesBuiltIn(kHead, layer.name);
    // Loaders read each column's group, even where the columns are in order.
    std::vector<uint8_t> groups(4 * layer.k);
    for (int64_t column = 0; column < layer.k; ++column)
      llvm::support::endian::write32le(
          &groups[4 * column], column / layer.scheme.groupSize(layer.k));
    written.tensors.emplace_back(
        Tensor{layer.name + ".g_idx", "I32", {layer.k}}, std::move(groups));
  }

  Scheme usual = written.findUsualScheme();
  if (usual.offset == OffsetKind::Zero && written.codec == &kGptqCodec)
    return fail("GPTQModel refuses others' zero points in GPTQ's version "
                "1\nnote: add \"checkpoint_format\": \"gptq_v2\" to the "
                "config, or make it symmetric");
  Json settings = {{"quant_method", "gptq"},
                   {"checkpoint_format", written.codec->name},
                   {"desc_act", false},
                   {"lm_head", hasHead}};
  settings.update(spellGptqSettings(usual));
  if (Json dynamic = listDynamic(written, usual); !dynamic.empty())
    settings["dynamic"] = std::move(dynamic);
  written.files["config.json"]["quantization_config"] = settings;
  written.files["quantize_config.json"] = std::move(settings);
  return Error::success();
}
