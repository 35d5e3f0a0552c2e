//===- ModelOpt.cpp - NVIDIA Model Optimizer ------------------------------===//
//
//     W[n, k] = T[weight[n, k]] * weight_scale * weight_scale_2
//               * pre_quant_scale[k]
//
// hf_quant_config.json names an algorithm, and excludes modules by globs. Its
// copy in config.json imitates compressed-tensors, but means the same.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"
#include "qfuse/Formats/Matrix.h"

using namespace qfuse;

namespace {

struct Algorithm {
  StringRef name;
  int64_t bits, group;
  Table table;
};

} // namespace

static constexpr Algorithm kAlgorithms[] = {
    {"FP8", 8, kPerChannel, kE4M3},
    {"FP8_PER_CHANNEL_PER_TOKEN", 8, kPerChannel, kE4M3},
    {"NVFP4", 4, 16, kE2M1},
    {"NVFP4_AWQ", 4, 16, kE2M1},
    {"W4A16_NVFP4", 4, 16, kE2M1},
    {"W4A16_AWQ", 4, 128, {}},
    {"W8A16", 8, kPerChannel, {}},
};

static Rule readAlgorithm(Keys &keys) {
  std::string name = keys.string("quant_algo");
  keys.refuseOtherThan("quant_algo",
                       llvm::map_to_vector(kAlgorithms, [](const auto &known) {
                         return known.name;
                       }));
  keys.refuse("has_zero_point", "ModelOpt's zero points");
  keys.provenance({"group_size", "pre_quant_scale"});
  if (!StringRef(name).contains("A16"))
    keys.unreproduced("quant_algo");
  for (const Algorithm &algorithm : kAlgorithms)
    if (algorithm.name == name)
      return {.bits = algorithm.bits,
              .group = algorithm.group == kPerChannel
                           ? kPerChannel
                           : keys.dimension("group_size", algorithm.group),
              .table = algorithm.table,
              .sides = Sides{.factor = algorithm.table == kE2M1,
                             .gains = StringRef(name).ends_with("AWQ")}};
  return {};
}

QuantConfig qfuse::importModelOpt(Keys keys) {
  QuantConfig config{.codec = &kModelOptCodec, .scaleType = FloatKind::F32};
  keys.string("quant_method", "");
  keys.unreproduced("kv_cache_quant_algo");
  keys.unreproduced("kv_cache_scheme");
  keys.provenance({"config_groups", "producer"});
  for (StringRef key : {"exclude_modules", "ignore"})
    for (const std::string &glob : keys.strings(key))
      config.rules.push_back(StringRef(glob).contains('*')
                                 ? matchPattern(RuleAction::Skip, keys, key,
                                                glob,
                                                "^" + translateGlob(glob) + "$")
                                 : Rule{.action = RuleAction::Skip,
                                        .origin = key.str(),
                                        .name = glob});

  if (keys.string("quant_algo") != "MIXED_PRECISION") {
    config.rules.push_back(guessDense(kHead));
    config.rules.push_back({.action = RuleAction::Quantize,
                            .origin = "default",
                            .kind = LayerKind::Linear});
    addDefaults(config, readAlgorithm(keys));
    return config;
  }
  std::optional<Rule> first;
  keys.forEachEntry("quantized_layers", [&](StringRef name, Keys entry) {
    Keys own = entry.object(name);
    Rule rule = readAlgorithm(own);
    first = first.value_or(rule);
    rule.action = RuleAction::Quantize;
    rule.origin = "quantized_layers";
    rule.name = name.str();
    config.rules.push_back(rule);
  });
  if (!first)
    keys.reject("quantized_layers", "is missing or empty");
  addDefaults(config, first.value_or(Rule()));
  return config;
}

static Expected<Matrix> locateModelOpt(const Checkpoint &checkpoint,
                                       StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, "weight_scale"));
  QFUSE_ASSIGN(Matrix matrix, Matrix::of(weight, scales));
  if (weight.dtype == "U8" && scales.floatKind())
    matrix = {weight, 2 * weight.shape[0], weight.shape[1], {4}, {}, {scales}};
  if (matrix.table == kE2M1 || checkpoint.has(layer, "weight_scale_2")) {
    QFUSE_ASSIGN(matrix.factor.emplace().tensor,
                 checkpoint.get(layer, "weight_scale_2"));
  }
  if (checkpoint.has(layer, "pre_quant_scale")) {
    QFUSE_ASSIGN(matrix.gains, checkpoint.get(layer, "pre_quant_scale"));
  }
  QFUSE_TRY(matrix.findFusedRows(checkpoint, layer));
  return matrix;
}

static Error readModelOpt(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Matrix matrix,
               locateModelOpt(request.checkpoint, request.layer));
  if (matrix.n == matrix.codes.shape[0])
    return matrix.read(request, rows);
  // Two rows of 4-bit integers share their bytes, in two's complement.
  for (int64_t row = request.first; row < request.first + request.count;
       ++row) {
    QFUSE_ASSIGN(std::vector<uint8_t> bytes,
                 matrix.codes.readBytes(row / 2 * request.k, request.k));
    for (uint8_t byte : bytes)
      rows.codes.push_back((byte >> row % 2 * 4 & 15) ^ 8);
  }
  return matrix.readScales(request, rows);
}

static constexpr StringRef kModelOptParts[] = {
    "weight", "weight_scale", "weight_scale_2", "pre_quant_scale"};
constexpr Codec qfuse::kModelOptCodec = {.name = "modelopt",
                                         .parts = kModelOptParts,
                                         .hasShortGroups = true,
                                         .scalesActivations = true,
                                         .describe =
                                             describeMatrix<locateModelOpt>,
                                         .read = readModelOpt};
