//===- GptqCodec.cpp - The tensors of GPTQ and AutoRound ------------------===//
//
//     W[n, k] = (q[k, n] - z[g, n]) * scales[g, n]
//
// `qweight` is a bit stream of words down each column, and `qzeros` one along
// each row. Version 1 stores z - 1; version 2 stores z. `g_idx` gives each k
// its g.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/ActOrder.h"

#include "qfuse/Support/Limits.h"
#include "llvm/Support/Endian.h"

using namespace qfuse;
namespace endian = llvm::support::endian;

static constexpr int64_t kWordBytes = 4, kWordBits = 32;

/// GPTQModel can also pack into words of 16 or 8 bits.
static int64_t getWordBytes(const Tensor &words) {
  return words.bytes / (words.shape[0] * words.shape[1]);
}

static Expected<StoredLayer> describeGptq(const Checkpoint &checkpoint,
                                          StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, "qweight"));
  QFUSE_ASSIGN(Tensor zeros, checkpoint.get(layer, "qzeros"));
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, "scales"));
  QFUSE_ASSIGN(FloatKind floats, scales.expectFloat());
  QFUSE_TRY(weight.expectDtype({"I32", "U32", "I16", "I8"}));
  QFUSE_TRY(zeros.expectDtype({weight.dtype}));
  for (const Tensor *matrix : {&weight, &zeros, &scales})
    QFUSE_TRY(matrix->expectRank(2));

  int64_t n = weight.shape[1], groups = scales.shape[0];
  QFUSE_TRY(scales.expectShape({groups, n}, "to match '" + weight.name + "'"));
  QFUSE_TRY(zeros.expectShape({groups, zeros.shape[1]},
                              "to match '" + scales.name + "'"));
  int64_t wordBits = 8 * getWordBytes(weight),
          bits = zeros.shape[1] * wordBits / n;
  if (bits == 3 && wordBits != kWordBits)
    return weight.reject("has 3-bit codes in words of fewer than 32 bits, "
                         "which qfuse does not support");
  if (!llvm::is_contained({2, 3, 4, 8}, bits) ||
      n * bits != zeros.shape[1] * wordBits)
    return zeros.reject(
        formatv("has shape {0}, which is not {1} zero points per "
                "row at 2, 3, 4 or 8 bits",
                printShape(zeros.shape), n));
  int64_t k = weight.shape[0] * wordBits / bits;
  if (k * bits != weight.shape[0] * wordBits || k > kMaxDimension || k < groups)
    return weight.reject(
        formatv("has shape {0}, which is not {1} groups of whole "
                "{2}-bit codes",
                printShape(weight.shape), groups, bits));
  Reading reading{{bits, guessGroup(k, groups), OffsetKind::Zero, floats},
                  k,
                  groups,
                  weight.bytes + zeros.bytes + scales.bytes};
  QFUSE_TRY(describeOrder(checkpoint, layer, "g_idx", reading));
  return StoredLayer{n, {reading}, weight};
}

/// A constant size keeps the usual case inline.
static void copyWord(const uint8_t *from, int64_t bytes, uint8_t *to) {
  if (bytes == kWordBytes)
    std::memcpy(to, from, kWordBytes);
  else
    std::memcpy(to, from, bytes);
}

static Error readGptqCodes(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, "qweight"));
  int64_t wordBytes = getWordBytes(weight),
          streamBytes = weight.shape[0] * wordBytes;
  std::vector<uint8_t> streams(request.count * streamBytes);
  // A cache line's worth of words at a time keeps the transpose in cache.
  constexpr int64_t kBatch = 16;
  for (int64_t first = 0; first < weight.shape[0]; first += kBatch) {
    SmallVector<std::vector<uint8_t>, kBatch> lines;
    for (int64_t word = first; word < std::min(first + kBatch, weight.shape[0]);
         ++word) {
      QFUSE_ASSIGN(
          lines.emplace_back(),
          weight.readBytes((word * request.n + request.first) * wordBytes,
                           request.count * wordBytes));
    }
    for (int64_t row = 0; row < request.count; ++row)
      for (auto [word, line] : llvm::enumerate(lines))
        copyWord(&line[row * wordBytes], wordBytes,
                 &streams[row * streamBytes + (first + word) * wordBytes]);
  }
  rows.codes.resize(request.count * request.k);
  unpackBitStream(streams, request.scheme.bits, rows.codes);
  return Error::success();
}

/// Undoes version 1's offset. Writers subtract from whole words, so a zero
/// point of 0 borrows from its neighbour; at 3 bits each field wraps alone.
static void addOne(MutableArrayRef<uint8_t> zeros, int64_t bits,
                   int64_t wordBits) {
  unsigned carry = 0;
  for (auto [index, zero] : llvm::enumerate(zeros)) {
    bool startsWord = bits == 3 || index * bits % wordBits == 0;
    unsigned sum = zero + 1 + (startsWord ? 0 : carry);
    carry = sum >> bits;
    zero = sum & ((1 << bits) - 1);
  }
}

/// The zero points of all N channels in one group.
static Expected<std::vector<uint8_t>> readGptqZeros(const RowRequest &request,
                                                    const Tensor &zeros,
                                                    int64_t group,
                                                    bool isVersion1) {
  int64_t rowBytes = zeros.shape[1] * getWordBytes(zeros);
  QFUSE_ASSIGN(std::vector<uint8_t> stream,
               zeros.readBytes(group * rowBytes, rowBytes));
  std::vector<uint8_t> points(request.n);
  unpackBitStream(stream, request.scheme.bits, points);
  if (isVersion1)
    addOne(points, request.scheme.bits, 8 * getWordBytes(zeros));
  return points;
}

/// AutoGPTQ sets the rest of a word when it stores a zero point of 0, and those
/// fields then read as 1. Other writers lose nothing.
static bool looksOverwritten(ArrayRef<uint8_t> points, int64_t perWord) {
  bool hasZero = false;
  for (int64_t index = 1; index < std::ssize(points); ++index) {
    if (index % perWord == 0 || points[index - 1] != 0)
      continue;
    if (points[index] > 1)
      return false;
    hasZero = true;
  }
  return hasZero;
}

/// A symmetric layer is compiled without its zero points, so they must be what
/// symmetry implies.
static Error checkSymmetric(const RowRequest &request, const Tensor &zeros,
                            ArrayRef<float> points, bool isVersion1) {
  auto expected = float(request.scheme.symmetricZero());
  if (llvm::all_equal(points) && points.front() == expected)
    return Error::success();
  if (!isVersion1 || !llvm::all_equal(points) || points.front() != expected + 1)
    return zeros.reject(
        formatv("holds zero points other than {0}, but 'sym' is true\n"
                "note: with \"sym\": false they are used as stored",
                int(expected)));
  if (request.first == 0)
    request.log.warning(formatv(
        "{0}: '{1}' holds the zero point {2}, as AutoRound 0.12 writes by "
        "mistake for extra tensors; using {3}, since 'sym' is true",
        zeros.file->path, zeros.name, int(expected) + 1, int(expected)));
  return Error::success();
}

/// A symmetric layer gives its version away: read as the other one, all of its
/// zero `points` are off by one.
static Error checkVersion(const RowRequest &request, const Tensor &zeros,
                          ArrayRef<uint8_t> points, bool isVersion1) {
  bool isAsymmetric = request.scheme.offset == OffsetKind::Zero;
  int64_t mistaken = request.scheme.symmetricZero() + (isVersion1 ? 1 : -1);
  if (points.empty() || !llvm::all_equal(points) ||
      points.front() != mistaken || (isVersion1 && !isAsymmetric))
    return Error::success();
  Error error =
      zeros.reject(formatv("reads as the zero point {0} throughout, as a "
                           "symmetric layer of version {1} would\n"
                           "note: 'checkpoint_format', or AutoRound's "
                           "'packing_format', gives the version",
                           mistaken, isVersion1 ? 2 : 1));
  if (!isAsymmetric)
    return error;
  request.log.warning(toString(std::move(error)));
  return Error::success();
}

template <bool IsVersion1>
static Error readGptq(const RowRequest &request, Rows &rows) {
  QFUSE_TRY(readGptqCodes(request, rows));
  QFUSE_ASSIGN(Tensor scales, request.checkpoint.get(request.layer, "scales"));
  QFUSE_ASSIGN(Tensor zeros, request.checkpoint.get(request.layer, "qzeros"));
  int64_t groups = scales.shape[0];
  QFUSE_ASSIGN(rows.scales, readFloatColumns(request, scales, groups));
  rows.offsets.resize(request.count * groups);
  std::vector<uint8_t> all;
  for (int64_t group = 0; group < groups; ++group) {
    QFUSE_ASSIGN(std::vector<uint8_t> points,
                 readGptqZeros(request, zeros, group, IsVersion1));
    if (request.first == 0)
      llvm::append_range(all, points);
    for (int64_t row = 0; row < request.count; ++row)
      rows.offsets[row * groups + group] = points[request.first + row];
  }
  QFUSE_TRY(applyOrder(request, "g_idx", rows));
  QFUSE_TRY(checkVersion(request, zeros, all, IsVersion1));
  if (request.scheme.offset == OffsetKind::Zero) {
    if (IsVersion1 &&
        looksOverwritten(all, 8 * getWordBytes(zeros) / request.scheme.bits))
      request.log.warning(formatv(
          "{0}: '{1}' has zero points of 0 that seem to have overwritten their "
          "neighbours, as AutoGPTQ's do; no reader can recover those",
          zeros.file->path, zeros.name));
    return Error::success();
  }
  return checkSymmetric(request, zeros, std::exchange(rows.offsets, {}),
                        IsVersion1);
}

static Expected<std::vector<Tensor>> declareGptq(const Scheme &scheme,
                                                 int64_t n, int64_t k) {
  if (!llvm::is_contained({2, 3, 4, 8}, scheme.bits) ||
      scheme.offset == OffsetKind::Bias || n % kWordBits != 0 ||
      k % kWordBits != 0)
    return fail(
        "GPTQ's packing takes 2, 3, 4 or 8 bits without a float bias, and an "
        "N and a K that 32 divides");
  int64_t groups = scheme.groupCount(k);
  return std::vector<Tensor>{
      {"qweight", "I32", {k * scheme.bits / kWordBits, n}},
      {"qzeros", "I32", {groups, n * scheme.bits / kWordBits}},
      {"scales", dtypeOf(scheme.floats), {groups, n}}};
}

/// Rounding gives no zero point of 0, so version 1 never borrows.
template <bool IsVersion1>
static Buffers encodeGptq(const Scheme &scheme, int64_t, const Rows &rows) {
  std::vector<uint8_t> zeros(rows.scales.size(),
                             scheme.symmetricZero() - IsVersion1);
  for (auto [zero, offset] : llvm::zip(zeros, rows.offsets))
    zero = uint8_t(offset) - IsVersion1;
  return {
      transpose(packBitStream(rows.codes, scheme.bits), rows.count, kWordBytes),
      packBitStream(transpose(zeros, rows.count, 1), scheme.bits),
      transpose(encodeAll(scheme.floats, rows.scales), rows.count,
                bytesOf(scheme.floats))};
}

static constexpr StringRef kGptqParts[] = {"qweight", "qzeros", "scales",
                                           "g_idx"};
constexpr Codec qfuse::kGptqCodec = {.name = "gptq",
                                     .parts = kGptqParts,
                                     .storesZeros = true,
                                     .takesNegativeScales = true,
                                     .hasShortGroups = true,
                                     .describe = describeGptq,
                                     .read = readGptq<true>,
                                     .declare = declareGptq,
                                     .encode = encodeGptq<true>};
constexpr Codec qfuse::kGptqV2Codec = {.name = "gptq_v2",
                                       .parts = kGptqParts,
                                       .storesZeros = true,
                                       .takesNegativeScales = true,
                                       .hasShortGroups = true,
                                       .describe = describeGptq,
                                       .read = readGptq<false>,
                                       .declare = declareGptq,
                                       .encode = encodeGptq<false>};
