//===- Awq.cpp - AutoAWQ's config and its three layouts -------------------===//
//
//     W[n, k] = (q[n, k] - z[n, g]) * scales[n, g]
//
// All have 4 bits and GPTQ's tensor names, and the config's `version` tells
// them apart. `gemv_fast` stores the product -z * scale in place of z.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Conventions.h"

#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static constexpr int64_t kBits = 4, kPerWord = 8;

QuantConfig qfuse::importAwq(Keys keys) {
  QuantConfig config{.codec = &kAwqGemmCodec, .scaleType = FloatKind::F16};
  keys.string(chooseSynonym(keys, {"quant_method", "method"}), "");
  std::string version = "gemm";
  for (StringRef key : {"checkpoint_format", "format", "version"})
    version = StringRef(keys.string(key, version)).lower();
  if (keys.string("backend", "") == "llm-awq" || version == "llm-awq" ||
      version == "gemv_fast")
    config.codec = &kAwqFastCodec;
  else if (version == "gemv")
    config.codec = &kAwqGemvCodec;
  else if (version != "gemm")
    keys.reject("version", "is \"" + version +
                               "\", which qfuse does not support\nnote: "
                               "supported: gemm, gemv, gemv_fast");
  keys.refuse("dynamic", "GPTQModel's rules in an AWQ config");
  keys.refuse("desc_act", "act-order in an AWQ config");
  ignoreTuning(keys);
  // The zero points are stored, and read, whatever these say.
  keys.provenance({"sym", "zero_point"});
  keys.provenance({"do_fuse", "exllama_config", "fuse_max_seq_len", "lm_head",
                   "meta", "modules_to_fuse", "pack_dtype",
                   "to_quant_block_names"});

  // Writers differ on whether `mlp.gate` also means `mlp.gate_proj`.
  for (const std::string &entry : keys.strings("modules_to_not_convert")) {
    config.rules.push_back(matchPattern(RuleAction::Skip, keys,
                                        "modules_to_not_convert", entry,
                                        translateGlob(entry)));
    config.rules.back().strength = Strength::Guess;
  }
  config.rules.push_back(guessDense(kOutsideLanguageModel));
  config.rules.push_back({.action = RuleAction::Quantize,
                          .origin = "default",
                          .pattern = kAnyBlock.str(),
                          .kind = LayerKind::Linear});
  addDefaults(
      config,
      {.bits = keys.oneOf(chooseSynonym(keys, {"bits", "w_bit"}), {kBits}),
       .group = readGroup(
           keys, chooseSynonym(keys, {"group_size", "q_group_size"}), 128),
       .offset = config.codec == &kAwqFastCodec ? OffsetKind::Bias
                                                : OffsetKind::Zero});
  return config;
}

namespace {

struct Tensors {
  static Expected<Tensors> get(const Checkpoint &checkpoint, StringRef layer) {
    Tensors all;
    QFUSE_ASSIGN(all.weight, checkpoint.get(layer, "qweight"));
    QFUSE_ASSIGN(all.zeros, checkpoint.get(layer, "qzeros"));
    QFUSE_ASSIGN(all.scales, checkpoint.get(layer, "scales"));
    QFUSE_ASSIGN(all.floats, all.scales.expectFloat());
    for (const Tensor *matrix : {&all.weight, &all.zeros, &all.scales})
      QFUSE_TRY(matrix->expectRank(2));
    return all;
  }

  Error expect(StringRef version, const Shape &zerosShape,
               const Shape &scalesShape) const {
    std::string why = formatv("to match '{0}' in AWQ's {1} layout\nnote: the "
                              "config's 'version' chooses the layout",
                              weight.name, version);
    QFUSE_TRY(scales.expectShape(scalesShape, why));
    return zeros.expectShape(zerosShape, why);
  }

  Reading read(int64_t k, int64_t group, int64_t groups,
               OffsetKind offset) const {
    return {{kBits, group, offset, floats},
            k,
            groups,
            weight.bytes + zeros.bytes + scales.bytes};
  }

  Tensor weight, zeros, scales;
  FloatKind floats = FloatKind::F16;
};

} // namespace

static Expected<StoredLayer> describeGemm(const Checkpoint &checkpoint,
                                          StringRef layer) {
  QFUSE_ASSIGN(Tensors all, Tensors::get(checkpoint, layer));
  for (const Tensor *words : {&all.weight, &all.zeros})
    QFUSE_TRY(words->expectDtype({"I32", "U32"}));
  int64_t k = all.weight.shape[0], n = all.weight.shape[1] * kPerWord,
          groups = std::min(k, all.scales.shape[0]);
  QFUSE_TRY(all.expect("gemm", {groups, n / kPerWord}, {groups, n}));
  return StoredLayer{
      n,
      {all.read(k, guessGroup(k, groups), groups, OffsetKind::Zero)},
      all.weight};
}

/// The requested channels of a tensor whose words each hold eight, as rows.
static Expected<std::vector<uint8_t>> readInterleaved(const RowRequest &request,
                                                      const Tensor &words) {
  int64_t length = words.shape[0], firstWord = request.first / kPerWord,
          endWord =
              llvm::divideCeilSigned(request.first + request.count, kPerWord);
  std::vector<uint8_t> codes(request.count * length);
  for (int64_t index = 0; index < length; ++index) {
    QFUSE_ASSIGN(std::vector<uint8_t> bytes,
                 words.readBytes(4 * (index * words.shape[1] + firstWord),
                                 4 * (endWord - firstWord)));
    for (int64_t row = 0; row < request.count; ++row) {
      // The even channels come first.
      int64_t channel = request.first % kPerWord + row;
      int64_t nibble = channel / 8 * 8 + channel % 2 * 4 + channel % 8 / 2;
      codes[row * length + index] = bytes[nibble / 2] >> nibble % 2 * 4 & 15;
    }
  }
  return codes;
}

static Error readGemm(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Tensors all, Tensors::get(request.checkpoint, request.layer));
  QFUSE_ASSIGN(rows.codes, readInterleaved(request, all.weight));
  QFUSE_ASSIGN(rows.scales,
               readFloatColumns(request, all.scales, all.scales.shape[0]));
  QFUSE_ASSIGN(std::vector<uint8_t> zeros, readInterleaved(request, all.zeros));
  rows.offsets.assign(zeros.begin(), zeros.end());
  return dropConstantZeros(request, all.zeros, rows);
}

/// The other two pad the groups with zeros, so several sizes can fit.
static Expected<StoredLayer> describePadded(const Tensors &all, int64_t n,
                                            int64_t k, int64_t padded,
                                            OffsetKind offset) {
  StoredLayer stored{n, {}, all.weight};
  for (int64_t group = 32; group < 2 * k && k <= kMaxDimension; group *= 2) {
    int64_t groups = llvm::divideCeilSigned(k, group);
    if ((groups == 1 || k % group == 0) &&
        int64_t(llvm::alignTo(groups, kPerWord * std::max(128 / group, 1L))) ==
            padded)
      stored.readings.push_back(
          all.read(k, groups == 1 ? kPerChannel : group, groups, offset));
  }
  if (stored.readings.empty())
    return all.scales.reject(
        formatv("has room for {0} groups, which fits no group size in K = {1}",
                padded, k));
  return stored;
}

static Expected<StoredLayer> describeGemv(const Checkpoint &checkpoint,
                                          StringRef layer) {
  QFUSE_ASSIGN(Tensors all, Tensors::get(checkpoint, layer));
  for (const Tensor *words : {&all.weight, &all.zeros})
    QFUSE_TRY(words->expectDtype({"I32", "U32"}));
  int64_t n = all.weight.shape[0], words = all.zeros.shape[1];
  QFUSE_TRY(all.expect("gemv", {n, words}, {n, words * kPerWord}));
  return describePadded(all, n, all.weight.shape[1] * kPerWord,
                        words * kPerWord, OffsetKind::Zero);
}

static Expected<std::vector<uint8_t>>
readNibbles(const Tensor &tensor, int64_t first, int64_t count) {
  QFUSE_ASSIGN(std::vector<uint8_t> bytes,
               tensor.readBytes(first / 2, count / 2));
  std::vector<uint8_t> nibbles(count);
  unpackBitStream(bytes, kBits, nibbles);
  return nibbles;
}

static Error readGemv(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Tensors all, Tensors::get(request.checkpoint, request.layer));
  int64_t padded = all.scales.shape[1];
  QFUSE_ASSIGN(rows.codes, readNibbles(all.weight, request.first * request.k,
                                       request.count * request.k));
  QFUSE_ASSIGN(
      std::vector<uint8_t> zeros,
      readNibbles(all.zeros, request.first * padded, request.count * padded));
  QFUSE_ASSIGN(std::vector<float> scales,
               readFloatRows(request, "scales", padded));
  for (int64_t index = 0; index < request.count * padded; ++index) {
    if (index % padded < request.scheme.groupCount(request.k)) {
      rows.scales.push_back(scales[index]);
      rows.offsets.push_back(zeros[index]);
    }
  }
  return dropConstantZeros(request, all.zeros, rows);
}

static Expected<StoredLayer> describeFast(const Checkpoint &checkpoint,
                                          StringRef layer) {
  QFUSE_ASSIGN(Tensors all, Tensors::get(checkpoint, layer));
  QFUSE_TRY(all.weight.expectDtype({"I16"}));
  QFUSE_TRY(all.zeros.expectDtype({all.scales.dtype}));
  int64_t n = all.weight.shape[0] * 4, k = all.weight.shape[1],
          padded = all.scales.shape[0];
  QFUSE_TRY(all.expect("gemv_fast", {padded, n}, {padded, n}));
  if (k % 64 != 0)
    return all.weight.reject("has a K that 64 does not divide");
  return describePadded(all, n, k, padded, OffsetKind::Bias);
}

/// Four channels take turns with runs of 64 codes, each shuffled in halves.
static Error readFast(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Tensors all, Tensors::get(request.checkpoint, request.layer));
  int64_t length = request.k, skipped = request.first % 4,
          groups = request.scheme.groupCount(length);
  QFUSE_ASSIGN(std::vector<uint8_t> nibbles,
               readNibbles(all.weight, (request.first - skipped) * length,
                           llvm::alignTo(skipped + request.count, 4) * length));
  for (int64_t row = skipped; row < skipped + request.count; ++row)
    for (int64_t k = 0; k < length; ++k)
      rows.codes.push_back(
          nibbles[row / 4 * 4 * length + k / 64 * 256 + row % 4 * 64 +
                  (k & 32) + k % 8 / 2 * 8 + k % 2 * 4 + k % 32 / 8]);
  QFUSE_ASSIGN(rows.scales, readFloatColumns(request, all.scales, groups));
  QFUSE_ASSIGN(rows.offsets, readFloatColumns(request, all.zeros, groups));
  return Error::success();
}

static constexpr StringRef kAwqParts[] = {"qweight", "qzeros", "scales"};
constexpr Codec qfuse::kAwqGemmCodec = {.name = "awq",
                                        .parts = kAwqParts,
                                        .storesZeros = true,
                                        .hasShortGroups = true,
                                        .describe = describeGemm,
                                        .read = readGemm};
constexpr Codec qfuse::kAwqGemvCodec = {.name = "awq_gemv",
                                        .parts = kAwqParts,
                                        .storesZeros = true,
                                        .describe = describeGemv,
                                        .read = readGemv};
constexpr Codec qfuse::kAwqFastCodec = {.name = "awq_gemv_fast",
                                        .parts = kAwqParts,
                                        .describe = describeFast,
                                        .read = readFast};
