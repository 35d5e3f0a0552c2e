//===- Mlx.cpp - MLX's config.json, and its tensors -----------------------===//
//
//     W[n, k] = code[n, k] * scales[n, g] + biases[n, g]
//
// The other modes have small floats for codes, and no biases. Each row is a
// little-endian bit stream. The config does not record which modules were
// skipped, so without tensors that is a guess.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Mlx.h"

#include "qfuse/Formats/Matrix.h"

using namespace qfuse;

/// What mlx-vlm leaves dense, with `visual`, which it renames to one of these.
static constexpr StringLiteral kTowers =
    "visual|vision_model|vision_tower|vl_connector|sam_model|audio_model|"
    "audio_tower|code_predictor|img_projector|multi_modal_projector|patch_"
    "merge_mlp";

namespace {

struct FloatMode {
  StringRef name;
  Table table;
  int64_t group;
  /// What the bytes of its scales are.
  StringRef scales;
};

} // namespace

static constexpr FloatMode kFloatModes[] = {{"mxfp4", kE2M1, 32, "F8_E8M0"},
                                            {"mxfp8", kE4M3, 32, "F8_E8M0"},
                                            {"nvfp4", kE2M1, 16, "F8_E4M3"}};

/// `isEntry` lets the affine mode's width and group be left out.
static Rule readMode(Keys &keys, StringRef bitsKey, StringRef groupKey,
                     bool isEntry) {
  std::string name =
      keys.refuseOtherThan("mode", {"affine", "mxfp4", "mxfp8", "nvfp4"});
  for (const FloatMode &mode : kFloatModes)
    if (mode.name == name)
      return {.bits = keys.oneOf(bitsKey, mode.table.bits(), mode.table.bits()),
              .group = keys.oneOf(groupKey, mode.group, mode.group),
              .table = mode.table,
              .offset = OffsetKind::None};
  auto orUsual = [&](int64_t usual) {
    return isEntry ? std::optional(usual) : std::nullopt;
  };
  return {.bits = keys.oneOf(bitsKey, kMlxWidths, orUsual(4)),
          .group = keys.oneOf(groupKey, kMlxGroups, orUsual(64)),
          .offset = OffsetKind::Bias};
}

Rule qfuse::readMlxDefaults(Keys &keys, StringRef bitsKey, StringRef groupKey,
                            QuantConfig &config) {
  Rule rule = readMode(keys, bitsKey, groupKey, /*isEntry=*/false);
  rule.origin = "default";
  rule.ragged = Ragged::Dense;
  config.codec = &kMlxCodec;
  config.defaultBits = rule.bits.value_or(0);
  config.defaultGroup = rule.group.value_or(0);
  return rule;
}

static Rule readOverride(StringRef module, Keys entry) {
  Rule rule;
  if (entry.json().is_object()) {
    // What an entry leaves out is MLX's default, not the config's.
    Keys settings = entry.object(module);
    rule = readMode(settings, "bits", "group_size", /*isEntry=*/true);
  }
  rule.action = rule.bits || entry.boolean(module) ? RuleAction::Quantize
                                                   : RuleAction::Skip;
  rule.origin = "override for this layer";
  rule.name = module.str();
  return rule;
}

/// mlx-vlm also looks a module up without its "language_model.".
static Error bindAliases(QuantConfig &config, const ModuleNames &modules,
                         Log &) {
  llvm::StringSet<> named;
  for (const Rule &rule : config.rules)
    named.insert(rule.name.value_or(""));
  for (Rule &rule : config.rules) {
    if (!rule.name || modules.names.contains(*rule.name))
      continue;
    std::string nested = "language_model." + *rule.name;
    if (modules.names.contains(nested) && !named.contains(nested))
      rule.entry = std::exchange(rule.name, nested);
  }
  return Error::success();
}

QuantConfig qfuse::importMlx(Keys root) {
  Keys keys = root;
  if (root.has("quantization") || root.has("quantization_config")) {
    StringRef key =
        root.has("quantization") ? "quantization" : "quantization_config";
    root.forgetKeys(); // They describe the model.
    if (const Json *copy = root.peek("quantization_config");
        root.has("quantization") && copy && !copy->contains("quant_method"))
      root.restates("quantization_config", *root.peek(key), "'quantization'");
    keys = root.object(key);
  }
  keys.forgetKeys(); // Most are names of modules.

  QuantConfig config;
  Rule defaults = readMlxDefaults(keys, "bits", "group_size", config);
  keys.forEachEntry("", [&](StringRef key, const Keys &entry) {
    if (entry.json().is_boolean() || entry.json().is_object())
      config.rules.push_back(readOverride(key, entry));
    else if (!llvm::is_contained({"bits", "group_size", "mode"}, key))
      keys.as(KeyUse::Unknown).any(key);
  });
  if (root.has("vision_config"))
    config.rules.push_back({.action = RuleAction::Skip,
                            .origin = "mlx-vlm skips the towers",
                            .pattern = kTowers.str(),
                            .strength = Strength::Guess});
  config.rules.push_back({.action = RuleAction::Quantize,
                          .origin = "default",
                          .strength = Strength::Guess});
  config.rules.push_back(defaults);
  config.bind = bindAliases;
  return config;
}

static bool hasFloatCodes(const Checkpoint &checkpoint, StringRef layer) {
  const Tensor *scales = checkpoint.find(getTensorName(layer, "scales"));
  return scales && scales->dtype == "U8" && !checkpoint.has(layer, "biases");
}

/// The modes differ in their bits per group, so the shapes tell them apart.
static Expected<Matrix> locateFloats(const Checkpoint &checkpoint,
                                     StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, "scales"));
  QFUSE_TRY(weight.expectDtype({"U32"}));
  QFUSE_TRY(weight.expectRank(2));
  int64_t n = weight.shape[0];
  for (const FloatMode &mode : kFloatModes) {
    int64_t bits = mode.table.bits(), k = weight.shape[1] * 32 / bits;
    if (k % mode.group == 0 && scales.shape == Shape{n, k / mode.group}) {
      scales.dtype = mode.scales;
      return Matrix{weight, n, k, {bits}, mode.table, {scales}};
    }
  }
  return scales.reject("has shape " + printShape(scales.shape) +
                       ", which fits '" + weight.name +
                       "' in none of mxfp4, mxfp8 and nvfp4");
}

static Expected<StoredLayer> describeMlx(const Checkpoint &checkpoint,
                                         StringRef layer) {
  if (hasFloatCodes(checkpoint, layer))
    return describeMatrix<locateFloats>(checkpoint, layer);
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, "scales"));
  QFUSE_TRY(weight.expectDtype({"U32"}));
  QFUSE_ASSIGN(FloatKind floats, scales.expectFloat());
  QFUSE_ASSIGN(Tensor biases, checkpoint.get(layer, "biases"));
  QFUSE_TRY(weight.expectRank(2));
  QFUSE_TRY(scales.expectRank(2));
  int64_t n = weight.shape[0], groups = scales.shape[1];
  QFUSE_TRY(scales.expectShape({n, groups}, "to match '" + weight.name + "'"));
  QFUSE_TRY(biases.expectDtype({scales.dtype}));
  QFUSE_TRY(biases.expectShape(scales.shape, "to match '" + scales.name + "'"));

  // The shapes give only bits times group size.
  StoredLayer stored{n, {}, weight};
  for (int64_t bits : kMlxWidths)
    for (int64_t group : kMlxGroups)
      if (bits * group * groups == 32 * weight.shape[1] &&
          group * groups <= kMaxDimension)
        stored.readings.push_back({{bits, group, OffsetKind::Bias, floats},
                                   group * groups,
                                   groups,
                                   weight.bytes + scales.bytes + biases.bytes});
  if (stored.readings.empty())
    return scales.reject(
        formatv("has {0} groups per row, which fits the {1} words "
                "per row of '{2}' at no width and group size",
                groups, weight.shape[1], weight.name));
  return stored;
}

static Error readMlx(const RowRequest &request, Rows &rows) {
  if (hasFloatCodes(request.checkpoint, request.layer))
    return readMatrix<locateFloats>(request, rows);
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, "weight"));
  int64_t rowBytes = request.k * request.scheme.bits / 8;
  QFUSE_ASSIGN(
      std::vector<uint8_t> stream,
      weight.readBytes(request.first * rowBytes, request.count * rowBytes));
  rows.codes.resize(request.count * request.k);
  unpackBitStream(stream, request.scheme.bits, rows.codes);
  int64_t groups = request.scheme.groupCount(request.k);
  QFUSE_ASSIGN(rows.scales, readFloatRows(request, "scales", groups));
  QFUSE_ASSIGN(rows.offsets, readFloatRows(request, "biases", groups));
  return Error::success();
}

static Expected<std::vector<Tensor>> declareMlx(const Scheme &scheme, int64_t n,
                                                int64_t k) {
  if (!llvm::is_contained(kMlxWidths, scheme.bits) ||
      !llvm::is_contained(kMlxGroups, scheme.group) || k % scheme.group != 0 ||
      scheme.offset != OffsetKind::Bias)
    return fail("MLX takes 2 to 6 or 8 bits with a bias, in groups of 32, 64 "
                "or 128 that divide K");
  Shape groups = {n, k / scheme.group};
  return std::vector<Tensor>{{"weight", "U32", {n, k * scheme.bits / 32}},
                             {"scales", dtypeOf(scheme.floats), groups},
                             {"biases", dtypeOf(scheme.floats), groups}};
}

static Buffers encodeMlx(const Scheme &scheme, int64_t, const Rows &rows) {
  return {packBitStream(rows.codes, scheme.bits),
          encodeAll(scheme.floats, rows.scales),
          encodeAll(scheme.floats, rows.offsets)};
}

/// All three kinds of config become the one that mlx-lm loads, whose default is
/// the commonest scheme.
Error qfuse::recordMlx(Written &written) {
  auto settingsOf = [](const Scheme &scheme) -> Json {
    return {{"group_size", scheme.group},
            {"bits", scheme.bits},
            {"mode", "affine"}};
  };
  Json usual = settingsOf(written.findUsualScheme());
  Json settings = usual;
  for (const Written::Layer &layer : written.layers)
    if (Json own = settingsOf(layer.scheme); own != usual)
      settings[layer.name] = layer.scheme.isDense() ? Json(false) : own;
  for (const char *key : {"quantization", "quantization_config"})
    written.files["config.json"][key] = settings;
  return Error::success();
}

static constexpr StringRef kMlxParts[] = {"weight", "scales", "biases"};
constexpr Codec qfuse::kMlxCodec = {.name = "mlx",
                                    .parts = kMlxParts,
                                    .stacks = true,
                                    .writesStacks = true,
                                    .describe = describeMlx,
                                    .read = readMlx,
                                    .declare = declareMlx,
                                    .encode = encodeMlx};
