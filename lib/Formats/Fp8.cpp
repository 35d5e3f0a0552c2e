//===- Fp8.cpp - FP8 in blocks, or with one scale -------------------------===//
//
//     W[n, k] = weight[n, k] * weight_scale_inv[n / rows, k / columns]
//
// Despite its name that scale multiplies, except in GPTQModel's checkpoints.
// Configs need not list the dense layers, so the tensors' dtypes decide.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"
#include "qfuse/Formats/Matrix.h"

using namespace qfuse;

QuantConfig qfuse::importFp8(Keys keys) {
  QuantConfig config{.scaleType = FloatKind::F32};
  keys.string(chooseSynonym(keys, {"quant_method", "method"}), "");
  bool divides = keys.refuseOtherThan("weight_scale_semantics",
                                      {"direct", "inverse"}) == "inverse";
  config.codec = divides ? &kFp8InverseCodec : &kFp8Codec;
  std::string type = keys.refuseOtherThan(
      chooseSynonym(keys, {"fmt", "format", "checkpoint_format"}),
      {"e4m3", "e5m2", "float8_e4m3fn", "float8_e5m2"});
  keys.unreproduced("activation_scheme");
  keys.unreproduced("activation_scale_ub");
  keys.unreproduced("kv_cache_scheme");
  ignoreTuning(keys);
  keys.provenance({"bits", "dequantize", "desc_act", "expert_dtype",
                   "group_size", "lm_head", "meta", "pack_dtype", "scale_fmt",
                   "weight_block_size", "weight_scale_method"});

  skipModules(keys, "modules_to_not_convert", config);
  skipModules(keys, "ignored_layers", config);
  for (const std::string &entry : keys.strings("modules_to_convert"))
    config.rules.push_back(matchPattern(RuleAction::Quantize, keys,
                                        "modules_to_convert", entry,
                                        translateGlob(entry) + "$"));
  config.rules.push_back(guessDense(kHead));
  config.rules.push_back({.action = RuleAction::Quantize,
                          .origin = "default",
                          .kind = LayerKind::Linear,
                          .strength = Strength::Guess});
  addDefaults(config,
              {.bits = 8,
               .group = keys.has("weight_block_size")
                            ? readBlock(keys, "weight_block_size", config)
                            : kPerChannel,
               .table = StringRef(type).contains("e5m2") ? kE5M2 : kE4M3});
  return config;
}

/// The last two are ComfyUI's.
static constexpr StringRef kFp8Parts[] = {"weight", "weight_scale_inv",
                                          "weight_scale", "scale_weight",
                                          "comfy_quant"};
static constexpr ArrayRef<StringRef> kScales(&kFp8Parts[1], 3);

template <bool Divides>
static Expected<Matrix> locateFp8(const Checkpoint &checkpoint,
                                  StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  SmallVector<StringRef> present = llvm::filter_to_vector(
      kScales, [&](StringRef part) { return checkpoint.has(layer, part); });
  StringRef part = present.empty() ? kScales.front() : present.back();
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, part));
  if (present.size() > 1)
    return scales.reject("stands beside '" + present.front() +
                         "', and either could be the scale");
  QFUSE_ASSIGN(Matrix matrix, Matrix::of(weight, scales));
  if (!StringRef(weight.dtype).starts_with("F8"))
    return weight.expectDtype({"F8_E4M3", "F8_E5M2"});
  matrix.scales.divides = Divides && part == kScales.front();
  QFUSE_TRY(matrix.findFusedRows(checkpoint, layer));
  return matrix;
}

template <bool Divides>
static constexpr Codec kCodec = {.name = Divides ? "fp8_inverse" : "fp8",
                                 .parts = kFp8Parts,
                                 .stacks = true,
                                 .hasShortGroups = true,
                                 .scalesActivations = true,
                                 .describe = describeMatrix<locateFp8<Divides>>,
                                 .read = readMatrix<locateFp8<Divides>>};
constexpr Codec qfuse::kFp8Codec = kCodec<false>;
constexpr Codec qfuse::kFp8InverseCodec = kCodec<true>;
