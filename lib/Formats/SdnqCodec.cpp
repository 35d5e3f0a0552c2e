//===- SdnqCodec.cpp - SDNQ's tensors -------------------------------------===//
//
//     W[n, k] = code[n, k] * scale[n, g] + zero_point[n, g]
//
// Despite its name `zero_point` is a float that is added. Signed types have
// none, and below 8 bits they store code + 2^(bits - 1), as we do. The whole
// matrix is flattened and cut into runs of codes, which ignore rows and groups.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/Codec.h"

#include "qfuse/Support/Limits.h"

using namespace qfuse;

namespace {

/// Bits `lowBit` to `lowBit + width` of one code of a run.
struct Piece {
  uint8_t code, lowBit, width;
};

struct Packing {
  int64_t bits, codes, bytes;
  /// In the order in which they fill the run's bytes, from bit 0 up. Empty if
  /// that is a plain bit stream.
  ArrayRef<Piece> pieces;
};

} // namespace

// clang-format off: one line per byte.
static constexpr Piece kThreeBits[] = {
    {0, 0, 3}, {3, 0, 3}, {6, 0, 2},
    {1, 0, 3}, {4, 0, 3}, {7, 0, 2},
    {2, 0, 3}, {5, 0, 3}, {6, 2, 1}, {7, 2, 1}};
static constexpr Piece kFiveBits[] = {
    {0, 0, 5}, {5, 0, 3},
    {1, 0, 5}, {6, 0, 3},
    {2, 0, 5}, {7, 0, 3},
    {3, 0, 5}, {5, 3, 2}, {7, 4, 1},
    {4, 0, 5}, {6, 3, 2}, {7, 3, 1}};
static constexpr Piece kSixBits[] = {
    {0, 0, 6}, {3, 4, 2},
    {1, 0, 6}, {3, 2, 2},
    {2, 0, 6}, {3, 0, 2}};
static constexpr Piece kSevenBits[] = {
    {0, 0, 7}, {7, 6, 1},
    {1, 0, 7}, {7, 5, 1},
    {2, 0, 7}, {7, 4, 1},
    {3, 0, 7}, {7, 3, 1},
    {4, 0, 7}, {7, 2, 1},
    {5, 0, 7}, {7, 1, 1},
    {6, 0, 7}, {7, 0, 1}};
// clang-format on

static constexpr Packing kPackings[] = {
    {1, 8, 1, {}},         {2, 4, 1, {}},        {3, 8, 3, kThreeBits},
    {4, 2, 1, {}},         {5, 8, 5, kFiveBits}, {6, 4, 3, kSixBits},
    {7, 8, 7, kSevenBits}, {8, 1, 1, {}}};

/// How many codes `weight` holds if it has this packing; 0 if it cannot.
static int64_t countCodes(const Tensor &weight, const Packing &packing,
                          int64_t n, int64_t groups) {
  const Shape &shape = weight.shape;
  // At 1 bit torch widens each byte to an I64.
  if (weight.dtype == "I64")
    return packing.bits == 1 && shape.size() == 1 ? shape[0] * packing.codes
                                                  : 0;
  if (packing.bits == 8) {
    bool isLogical = shape.size() == (groups > 1 ? 3 : 2) && shape[0] == n &&
                     (groups == 1 || shape[1] == groups);
    return isLogical ? weight.bytes : 0;
  }
  bool isRuns = packing.bytes == 1
                    ? shape.size() == 1
                    : shape.size() == 2 && shape[1] == packing.bytes;
  return isRuns && weight.dtype == "U8" ? shape[0] * packing.codes : 0;
}

static Expected<StoredLayer> describe(const Checkpoint &checkpoint,
                                      StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "weight"));
  QFUSE_ASSIGN(Tensor scale, checkpoint.get(layer, "scale"));
  QFUSE_TRY(weight.expectDtype({"U8", "I8", "I64"}));
  QFUSE_ASSIGN(FloatKind floats, scale.expectFloat());
  QFUSE_TRY(scale.expectRank(scale.shape.size() == 2 ? 2 : 3));
  if (scale.shape.back() != 1)
    return scale.reject("has shape " + printShape(scale.shape) +
                        ", expected [N, groups, 1]; qfuse does not support "
                        "transposed storage or codebooks");
  int64_t n = scale.shape[0], groups = scale.shape[1];
  int64_t bytes = weight.bytes + scale.bytes;

  bool isUnsigned = checkpoint.has(layer, "zero_point");
  if (isUnsigned) {
    QFUSE_ASSIGN(Tensor zero, checkpoint.get(layer, "zero_point"));
    QFUSE_TRY(zero.expectDtype({scale.dtype}));
    QFUSE_TRY(zero.expectShape(scale.shape, "to match '" + scale.name + "'"));
    QFUSE_TRY(weight.expectDtype({"U8", "I64"}));
    bytes += zero.bytes;
  }

  StoredLayer stored{n, {}, weight};
  for (const Packing &packing : kPackings) {
    int64_t codes = countCodes(weight, packing, n, groups), k = codes / n;
    if (codes == 0 || codes % (n * groups) != 0 || k > kMaxDimension)
      continue;
    if (!isUnsigned && weight.dtype == "U8" && packing.bits == 8)
      return checkpoint.get(layer, "zero_point").takeError();
    stored.readings.push_back(
        {{packing.bits, groups == 1 ? kPerChannel : k / groups,
          isUnsigned ? OffsetKind::Bias : OffsetKind::None, floats},
         k,
         groups,
         bytes,
         isUnsigned || weight.dtype == "I8" ? "" : "zero_point"});
  }
  if (stored.readings.empty())
    return weight.reject(
        formatv("has shape {0}, which is not {1} rows of {2} equal "
                "groups at any width, as '{3}' implies",
                printShape(weight.shape), n, groups, scale.name));
  return stored;
}

static void unpackRuns(ArrayRef<uint8_t> bytes, const Packing &packing,
                       MutableArrayRef<uint8_t> codes) {
  if (packing.pieces.empty())
    return unpackBitStream(bytes, packing.bits, codes);
  for (; !bytes.empty(); bytes = bytes.drop_front(packing.bytes)) {
    unsigned at = 0;
    for (Piece piece : packing.pieces) {
      unsigned field = bytes[at / 8] >> at % 8 & ((1U << piece.width) - 1);
      codes[piece.code] |= field << piece.lowBit;
      at += piece.width;
    }
    codes = codes.drop_front(packing.codes);
  }
}

static Expected<std::vector<uint8_t>> readCodes(const RowRequest &request) {
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, "weight"));
  if (weight.dtype == "I8")
    return readSignedBytes(request, "weight");

  const Packing &packing = kPackings[request.scheme.bits - 1];
  int64_t begin = request.first * request.k,
          end = begin + request.count * request.k;
  int64_t firstRun = begin / packing.codes;
  int64_t runs = llvm::divideCeilSigned(end, packing.codes) - firstRun;
  int64_t widening = weight.dtype == "I64" ? 8 : 1;
  QFUSE_ASSIGN(std::vector<uint8_t> bytes,
               weight.readBytes(firstRun * packing.bytes * widening,
                                runs * packing.bytes * widening));
  if (widening > 1) {
    for (int64_t run = 0; run < runs; ++run)
      bytes[run] = bytes[run * widening];
    bytes.resize(runs);
  }

  std::vector<uint8_t> codes(runs * packing.codes);
  unpackRuns(bytes, packing, codes);
  codes.erase(codes.begin(), codes.begin() + begin % packing.codes);
  codes.resize(end - begin);
  return codes;
}

static Error read(const RowRequest &request, Rows &rows) {
  int64_t groups = request.scheme.groupCount(request.k);
  QFUSE_ASSIGN(rows.codes, readCodes(request));
  QFUSE_ASSIGN(rows.scales, readFloatRows(request, "scale", groups));
  if (request.scheme.offset == OffsetKind::Bias) {
    QFUSE_ASSIGN(rows.offsets, readFloatRows(request, "zero_point", groups));
  }
  return Error::success();
}

static Expected<std::vector<Tensor>> declare(const Scheme &scheme, int64_t n,
                                             int64_t k) {
  const Packing &packing = kPackings[scheme.bits - 1];
  int64_t group = scheme.groupSize(k), groups = k / group,
          runs = n * k / packing.codes;
  bool isUnsigned = scheme.offset == OffsetKind::Bias;
  if (k % group != 0 || n * k % packing.codes != 0 ||
      scheme.offset == OffsetKind::Zero || (scheme.bits == 1 && !isUnsigned))
    return fail("SDNQ takes groups that divide K, whole runs of {0} codes, no "
                "integer zero point, and at 1 bit a bias",
                packing.codes);
  auto perGroup = [&](int64_t size) {
    return groups > 1 ? Shape{n, groups, size} : Shape{n, size};
  };
  Tensor weight{"weight", scheme.bits == 1 ? "I64" : "U8", {runs}};
  if (packing.bytes > 1)
    weight.shape.push_back(packing.bytes);
  if (scheme.bits == 8)
    weight = {"weight", isUnsigned ? "U8" : "I8", perGroup(group)};
  std::vector<Tensor> tensors = {
      weight, {"scale", dtypeOf(scheme.floats), perGroup(1)}};
  if (isUnsigned)
    tensors.push_back({"zero_point", dtypeOf(scheme.floats), perGroup(1)});
  return tensors;
}

static std::vector<uint8_t> encodeCodes(const Scheme &scheme,
                                        ArrayRef<uint8_t> codes) {
  const Packing &packing = kPackings[scheme.bits - 1];
  if (scheme.bits == 8 && scheme.offset == OffsetKind::None)
    return encodeSignedBytes(codes);
  if (packing.pieces.empty()) {
    std::vector<uint8_t> stream = packBitStream(codes, scheme.bits);
    if (scheme.bits > 1)
      return stream;
    std::vector<uint8_t> wide(8 * stream.size());
    for (auto [index, byte] : llvm::enumerate(stream))
      wide[8 * index] = byte;
    return wide;
  }
  std::vector<uint8_t> bytes(codes.size() / packing.codes * packing.bytes);
  for (size_t at = 0; !codes.empty(); codes = codes.drop_front(packing.codes)) {
    for (Piece piece : packing.pieces) {
      unsigned field =
          codes[piece.code] >> piece.lowBit & ((1U << piece.width) - 1);
      bytes[at / 8] |= field << at % 8;
      at += piece.width;
    }
  }
  return bytes;
}

static Buffers encode(const Scheme &scheme, int64_t, const Rows &rows) {
  return {encodeCodes(scheme, rows.codes),
          encodeAll(scheme.floats, rows.scales),
          encodeAll(scheme.floats, rows.offsets)};
}

static constexpr StringRef kParts[] = {"weight", "scale", "zero_point"};
constexpr Codec qfuse::kSdnqCodec = {.name = "sdnq",
                                     .parts = kParts,
                                     .describe = describe,
                                     .read = read,
                                     .declare = declare,
                                     .encode = encode,
                                     .record = recordSdnq};
