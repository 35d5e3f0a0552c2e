//===- Mxfp4.cpp - The experts of gpt-oss ---------------------------------===//
//
//     W[n, k] = E2M1[blocks[n, k]] * 2^(scales[n, k / 32] - 127)
//
// Only experts are quantized. They are stacked in `P_blocks`, `P_scales` and
// `P_bias`, and a row's blocks of 32 codes have an axis of their own.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"
#include "qfuse/Formats/Matrix.h"

using namespace qfuse;

static constexpr int64_t kGroup = 32;

QuantConfig qfuse::importMxfp4(Keys keys) {
  QuantConfig config{.codec = &kMxfp4Codec, .scaleType = FloatKind::BF16};
  keys.string("quant_method", "");
  keys.provenance({"dequantize"});
  skipModules(keys, "modules_to_not_convert", config);
  config.rules.push_back({.action = RuleAction::Quantize,
                          .origin = "default",
                          .pattern = R"((^|\.)experts\.)"});
  addDefaults(config, {.bits = 4, .group = kGroup, .table = kE2M1});
  return config;
}

static Expected<Matrix> locateMxfp4(const Checkpoint &checkpoint,
                                    StringRef layer) {
  QFUSE_ASSIGN(Tensor blocks, checkpoint.get(layer, "_blocks"));
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, "_scales"));
  for (const Tensor *bytes : {&blocks, &scales})
    QFUSE_TRY(bytes->expectDtype({"U8"}));
  QFUSE_TRY(scales.expectRank(2));
  int64_t n = scales.shape[0], groups = scales.shape[1];
  QFUSE_TRY(blocks.expectShape({n, groups, kGroup / 2},
                               "to match '" + scales.name + "'"));
  return Matrix{blocks, n, groups * kGroup, {4}, kE2M1, {scales}};
}

static constexpr StringRef kMxfp4Parts[] = {"_blocks", "_scales"};
constexpr Codec qfuse::kMxfp4Codec = {.name = "mxfp4",
                                      .parts = kMxfp4Parts,
                                      .biasPart = "_bias",
                                      .stacks = true,
                                      .hasShortGroups = true,
                                      .describe = describeMatrix<locateMxfp4>,
                                      .read = readMatrix<locateMxfp4>};
