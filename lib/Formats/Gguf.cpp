//===- Gguf.cpp - Layers as GGUF stores them ------------------------------===//
//
// A layer is one tensor of blocks, whose type tells its whole scheme. Some have
// one more float that multiplies it all.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Format.h"
#include "qfuse/Formats/GgufBlocks.h"

using namespace qfuse;

QuantConfig qfuse::importGguf(const Checkpoint &checkpoint, Log &log) {
  QuantConfig config{.format = "gguf", .isWritable = false};
  llvm::MapVector<const BlockFormat *, int64_t> counts;
  for (const auto &[name, tensor] : checkpoint.tensors) {
    const BlockFormat *format = findBlockFormat(tensor.dtype);
    if (!format)
      continue;
    const Scheme &scheme = format->scheme;
    counts[format] += llvm::product_of(tensor.shape);
    config.rules.push_back({.action = RuleAction::Quantize,
                            .origin = tensor.dtype,
                            .name = StringRef(name).rsplit('.').first.str(),
                            .bits = scheme.bits,
                            .group = scheme.group,
                            .table = scheme.table,
                            .offset = scheme.offset});
  }
  int64_t most = -1;
  for (auto [format, count] : counts) {
    const GgufType &type = *findGgufType(format->name);
    constexpr int64_t kSample = 1 << 16;
    double own = double(format->scheme.bytes(1, kSample)) * 8 / kSample,
           stored = double(type.bytes) * 8 / double(type.size);
    if (own > 1.05 * stored)
      log.note(
          formatv("{0} takes {1:F2} bits for each weight, and {2:F2} in {3}",
                  type.name, own, stored, checkpoint.path));
    if (count <= most)
      continue;
    most = count;
    config.codec = &kGgufCodec;
    config.defaultBits = format->scheme.bits;
    config.defaultGroup = format->scheme.group;
  }
  return config;
}

static Expected<StoredLayer> describeGguf(const Checkpoint &checkpoint,
                                          StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  const BlockFormat *format = findBlockFormat(weight.dtype);
  if (!format)
    return weight.reject("has dtype " + weight.dtype +
                         ", which is no quantized type of GGUF");
  QFUSE_TRY(weight.expectRank(2));
  Scheme scheme = format->scheme;
  int64_t k = weight.shape[1];
  if (checkpoint.has(layer, "scale")) {
    QFUSE_ASSIGN(Tensor scale, checkpoint.get(layer, "scale"));
    QFUSE_TRY(scale.expectFloat().takeError());
    if (llvm::product_of(scale.shape) != 1)
      QFUSE_TRY(scale.expectShape(1, "for one layer"));
    scheme.sides.factor = true;
  }
  return StoredLayer{weight.shape[0],
                     {{scheme, k, scheme.groupCount(k), weight.bytes}},
                     weight};
}

static Error readGgufRows(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, "weight"));
  const BlockFormat &format = *findBlockFormat(weight.dtype);
  const GgufType &type = *findGgufType(weight.dtype);
  const Scheme &scheme = format.scheme;
  int64_t k = request.k, rowBytes = k / type.size * type.bytes;
  QFUSE_ASSIGN(
      std::vector<uint8_t> bytes,
      weight.readBytes(request.first * rowBytes, request.count * rowBytes));

  int64_t count = request.count * k, group = scheme.groupSize(k);
  rows.codes.resize(count);
  rows.scales.resize(count / group);
  rows.outerScales.resize(scheme.levels ? count / scheme.levels.span : 0);
  if (scheme.offset != OffsetKind::None) {
    rows.offsets.resize(rows.scales.size());
    rows.outerOffsets.resize(rows.outerScales.size());
  }
  auto locate = [](std::vector<float> &values, int64_t index) {
    return values.empty() ? nullptr : &values[index];
  };
  for (int64_t block = 0, first = 0; first < count; ++block, first += type.size)
    format.unpack(&bytes[block * type.bytes],
                  {&rows.codes[first], &rows.scales[first / group],
                   locate(rows.offsets, first / group),
                   locate(rows.outerScales, block),
                   locate(rows.outerOffsets, block)});
  if (!request.scheme.sides.factor)
    return Error::success();
  QFUSE_ASSIGN(Tensor scale, request.checkpoint.get(request.layer, "scale"));
  QFUSE_ASSIGN(std::vector<float> factor, scale.readFloats(0, 1));
  if (!std::isfinite(factor.front()))
    return scale.reject("holds a NaN or an infinity");
  rows.factors.assign(request.count, factor.front());
  return Error::success();
}

static constexpr StringRef kGgufParts[] = {"weight", "scale"};
constexpr Codec qfuse::kGgufCodec = {.name = "gguf",
                                     .parts = kGgufParts,
                                     .stacks = true,
                                     .scalesActivations = true,
                                     .describe = describeGguf,
                                     .read = readGgufRows};
