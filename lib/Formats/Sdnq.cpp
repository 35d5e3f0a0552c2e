//===- Sdnq.cpp - "quant_method": "sdnq", the config ----------------------===//
//
// SDNQ tests its lists against a module's name with ".weight" appended. The
// options that act only when writing (the minimum sizes, add_skip_keys, dynamic
// quantization) have left their results in those lists, so they are not applied
// again.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Sdnq.h"

#include "qfuse/Formats/Conventions.h"
#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/VersionTuple.h"

using namespace qfuse;
using sdnq::Type;

namespace {

/// The options that `modules_quant_config` can override.
struct Options {
  Type type;
  /// 0 is automatic.
  int64_t group = 0;
  int64_t rank = 32, rotation = 256;
  bool hasSvd = false, rotates = false, hasCodebook = false;
  bool usesMatmul = false, hasConvolutions = false;
};

} // namespace

static constexpr int64_t kPerTensor = -2;

static Type parseType(Keys &keys, StringRef key, StringRef name) {
  std::optional<Type> type = Type::parse(name);
  if (!type)
    keys.reject(key, "names the type \"" + name +
                         "\", which qfuse does not support");
  return type.value_or(Type());
}

static void setType(Rule &rule, Type type, bool hasCodebook) {
  rule.bits = type.bits;
  rule.table = hasCodebook ? Table{Table::Codebook} : type.table;
  rule.offset =
      type.isUnsigned && !hasCodebook ? OffsetKind::Bias : OffsetKind::None;
}

/// A rule for one entry of a list of modules.
static Rule matching(RuleAction action, StringRef origin, StringRef entry,
                     Keys &keys) {
  Rule rule{.action = action, .origin = origin.str(), .entry = entry.str()};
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
    rule = matchPattern(action, keys, origin, entry, "^(?:" + pattern + ")");
  } else if (entry.contains('.')) {
    rule.name = entry.str();
    rule.entry.reset();
  } else {
    rule.pattern = "(^|\\.)" + Regex::quote(entry) + "(\\.|$)";
  }
  rule.suffix = ".weight";
  return rule;
}

static Options readOptions(Keys &keys, std::optional<Options> inherited) {
  Options options = inherited.value_or(Options());
  if (!inherited || keys.has("weights_dtype"))
    options.type =
        parseType(keys, "weights_dtype", keys.string("weights_dtype"));
  options.group =
      keys.integer("group_size", kPerTensor, kMaxDimension, options.group);
  options.hasSvd = keys.boolean("use_svd", options.hasSvd);
  options.rank = keys.integer("svd_rank", 0, kMaxRank, options.rank);
  options.rotates = keys.boolean("use_hadamard", options.rotates);
  options.rotation =
      keys.integer("hadamard_group_size", 1, kMaxRotation, options.rotation);
  options.hasCodebook = keys.boolean("use_codebook", options.hasCodebook);
  if (keys.has("use_quantized_matmul"))
    options.usesMatmul = keys.unreproduced("use_quantized_matmul");
  // Stored transposed, such a convolution would pass for a linear.
  if (keys.unreproduced("use_quantized_matmul_conv") && options.rotates)
    keys.refuse("quant_conv", "convolutions with 'use_hadamard'");
  // Tuning and devices, and what only changes how tensors are laid out.
  keys.provenance({"add_skip_keys", "codebook_steps", "dequantize_fp32",
                   "dynamic_loss_threshold", "minimum_allowed_channel_size",
                   "minimum_allowed_numel", "modules_to_not_use_matmul",
                   "non_blocking", "quantization_device",
                   "quantized_matmul_dtype", "return_device", "svd_steps",
                   "use_dynamic_quantization", "use_grad_ckpt",
                   "use_static_quantization", "use_stochastic_rounding"});
  return options;
}

/// An automatic group is 2^bits times this.
static int64_t getGroupPerLevel(const Options &options, bool isLinear) {
  return (isLinear ? 4L : 2L) * (options.hasSvd ? 2 : 1) *
         (options.hasCodebook ? 8 : 1);
}

static int64_t getLinearGroup(const Options &options) {
  const Type &type = options.type;
  bool multipliesCodes =
      options.usesMatmul && !options.hasCodebook && type.bits >= 6;
  if (options.group < 0 || (options.group == 0 && multipliesCodes))
    return kPerChannel;
  return options.group;
}

/// An automatic group has changed between versions, and depends on more than
/// rules can say, so it is a guess. So is a convolution's, which is per tap.
static void addOptions(std::vector<Rule> &rules, Rule rule,
                       const Options &options) {
  setType(rule, options.type, options.hasCodebook);
  rule.base = true;
  rule.ragged = Ragged::Divisor;
  rule.sides = {.rotation = options.rotates ? options.rotation : 0,
                .rank = options.hasSvd ? options.rank : 0};
  auto add = [&](std::optional<LayerKind> kind, int64_t group) {
    Rule &added = rules.emplace_back(rule);
    added.kind = kind;
    if (group != 0)
      added.group = std::max(group, kPerChannel);
    else
      added.groupPerLevel = getGroupPerLevel(options, !kind);
    if (options.group == 0 || kind == LayerKind::Convolution)
      added.strength = Strength::Guess;
  };
  if (options.hasConvolutions)
    add(LayerKind::Convolution, options.group);
  if (options.group == 0)
    add(LayerKind::Embedding, 0);
  add(std::nullopt, getLinearGroup(options));
}

/// A key is a type, or a floor such as "minimum_6bit" or "minimum_uint6".
static void addTypes(std::vector<Rule> &rules, StringRef key, Keys entry,
                     Keys &keys, bool hasCodebook) {
  std::string lower = key.lower();
  StringRef name = lower;
  bool isFloor = name.consume_front("minimum");
  name = name.ltrim('_');
  isFloor |= name.consume_back("bits") || name.consume_back("bit");
  name = name.rtrim('_');
  bool isBare = isFloor && llvm::all_of(name, llvm::isDigit);
  Type type = parseType(entry, key, isBare ? ("int" + name).str() : name.str());
  type.isUnsigned |= isFloor && type.bits <= 4;
  for (const std::string &module : entry.strings(key)) {
    rules.push_back(
        matching(RuleAction::Set, "modules_dtype_dict", module, keys));
    setType(rules.back(), type,
            hasCodebook && type.isUnsigned && type.table.isInteger());
    rules.back().floor = isFloor;
  }
}

/// SDNQ itself reads both of these as they are stored.
static void warnOfDefects(Keys &keys, QuantConfig &config) {
  std::string text = keys.as(KeyUse::Checked).string("sdnq_version", "");
  llvm::VersionTuple version;
  bool isOld = !version.tryParse(StringRef(text).split('+').first) &&
               version < llvm::VersionTuple(0, 2, 2);
  if (isOld && llvm::any_of(config.rules, [](const Rule &rule) {
        return rule.table.kind == Table::Floats &&
               rule.table.specials == Table::None;
      }))
    config.warnings.push_back("SDNQ " + text +
                              " gave the subnormals of its minifloats other "
                              "values; reading them as 0.2.2 and later do");
  if (llvm::any_of(config.rules, [](const Rule &rule) {
        return rule.table.isInteger() && rule.offset == OffsetKind::Bias &&
               rule.bits > 8 && rule.bits < 16;
      }))
    config.warnings.emplace_back(
        "SDNQ overflows the largest weight of each group in uint9 to uint15; "
        "reading them as stored");
}

QuantConfig qfuse::importSdnq(Keys keys) {
  QuantConfig config{.codec = &kSdnqCodec};
  keys.string("quant_method", "");
  Options defaults = readOptions(keys, std::nullopt);
  defaults.hasConvolutions = keys.boolean("quant_conv", false);
  keys.restates("is_integer", defaults.type.table.isInteger(),
                "'weights_dtype'");
  keys.restates("is_unsigned", defaults.type.isUnsigned, "'weights_dtype'");
  keys.refuse("is_training", "training checkpoints");
  if (keys.boolean("dequantize_fp32", true))
    config.scaleType = FloatKind::F32;
  config.defaultBits = defaults.type.bits;
  config.defaultGroup = getLinearGroup(defaults);
  if (config.defaultGroup == 0)
    config.defaultGroup = getGroupPerLevel(defaults, true)
                          << defaults.type.bits;

  std::vector<Rule> &rules = config.rules;
  for (const std::string &module : keys.strings("modules_to_not_convert"))
    rules.push_back(
        matching(RuleAction::Skip, "modules_to_not_convert", module, keys));
  auto quantize = [&](LayerKind kind, StringRef origin) {
    rules.push_back(
        {.action = RuleAction::Quantize, .origin = origin.str(), .kind = kind});
  };
  quantize(LayerKind::Linear, "default");
  if (keys.boolean("quant_embedding", false))
    quantize(LayerKind::Embedding, "quant_embedding");
  if (defaults.hasConvolutions)
    quantize(LayerKind::Convolution, "quant_conv");

  // A type from the first of these beats one from the second.
  keys.forEachEntry("modules_dtype_dict", [&](StringRef key, Keys entry) {
    addTypes(rules, key, std::move(entry), keys, defaults.hasCodebook);
  });
  keys.forEachEntry("modules_quant_config", [&](StringRef module, Keys entry) {
    Keys overrides = entry.object(module);
    addOptions(rules,
               matching(RuleAction::Set, "modules_quant_config", module, keys),
               readOptions(overrides, defaults));
  });
  addOptions(rules, {.action = RuleAction::Set, .origin = "default"}, defaults);
  warnOfDefects(keys, config);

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
  if (settings.contains("quant_conv"))
    settings["quant_conv"] = false;
  settings["modules_to_not_convert"] = std::move(skipped);
  settings["modules_dtype_dict"] = Json::object();
  settings["modules_quant_config"] = std::move(own);
  written.files["config.json"]["quantization_config"] = settings;
  written.files["quantization_config.json"] = std::move(settings);
  return Error::success();
}
