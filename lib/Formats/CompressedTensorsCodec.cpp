//===- CompressedTensorsCodec.cpp - Its tensors ---------------------------===//
//
//     W[n, k] = (T[q[n, k]] - zero_point) * scale / global_scale
//
// Integers and zero points are signed. Packed into words, both are offset by
// 2^(bits - 1), as our own codes are. Zero points are packed down the columns.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/ActOrder.h"
#include "qfuse/Formats/Matrix.h"

#include "llvm/Support/Endian.h"

using namespace qfuse;
namespace endian = llvm::support::endian;

static constexpr int64_t kPackedWordBits = 32;

static int64_t countWords(int64_t codes, int64_t bits) {
  return llvm::divideCeilSigned(codes * bits, kPackedWordBits);
}

/// Before version 0.18, no code crossed from one word into the next.
static int64_t countOldWords(int64_t codes, int64_t bits) {
  return llvm::divideCeilSigned(codes, kPackedWordBits / bits);
}

static Expected<Matrix> locateWords(const Checkpoint &checkpoint,
                                    StringRef layer, const Tensor &words,
                                    const Tensor &scales) {
  QFUSE_ASSIGN(Tensor shape, checkpoint.get(layer, "weight_shape"));
  QFUSE_TRY(words.expectRank(2));
  QFUSE_TRY(shape.expectDtype({"I64", "I32"}));
  QFUSE_TRY(shape.expectShape(2, "for N and K"));
  QFUSE_ASSIGN(std::vector<uint8_t> sizes, shape.readBytes(0, shape.bytes));
  Matrix matrix{.codes = words,
                .n = endian::read32le(sizes.data()),
                .k = endian::read32le(&sizes[sizes.size() / 2]),
                .scales = {scales}};
  for (int64_t bits = 1; bits <= kMaxBits; ++bits)
    if (countWords(matrix.k, bits) == words.shape[1] ||
        countOldWords(matrix.k, bits) == words.shape[1])
      matrix.widths.push_back(bits);
  if (matrix.n != words.shape[0] || matrix.widths.empty())
    return words.reject(
        formatv("has shape {0}, which at no width is the {1} x {2} of '{3}'",
                printShape(words.shape), matrix.n, matrix.k, shape.name));
  return matrix;
}

static Expected<Matrix> locateCompressed(const Checkpoint &checkpoint,
                                         StringRef layer) {
  QFUSE_ASSIGN(Tensor codes,
               checkpoint.get(layer, checkpoint.has(layer, "weight")
                                         ? "weight"
                                         : "weight_packed"));
  QFUSE_ASSIGN(Tensor scales, checkpoint.get(layer, "weight_scale"));
  if (codes.dtype == "I32")
    return locateWords(checkpoint, layer, codes, scales);
  QFUSE_ASSIGN(Matrix matrix, Matrix::of(codes, scales));
  // A byte holds one integer, however narrow.
  if (codes.dtype == "I8")
    matrix.widths = {8, 7, 6, 5, 4, 3, 2};
  if (scales.dtype == "F8_E4M3" ||
      checkpoint.has(layer, "weight_global_scale")) {
    QFUSE_ASSIGN(Tensor divisor, checkpoint.get(layer, "weight_global_scale"));
    matrix.factor = {divisor, /*divides=*/true};
  }
  QFUSE_TRY(matrix.findFusedRows(checkpoint, layer));
  return matrix;
}

static Expected<StoredLayer> describeCompressed(const Checkpoint &checkpoint,
                                                StringRef layer) {
  QFUSE_ASSIGN(Matrix matrix, locateCompressed(checkpoint, layer));
  QFUSE_ASSIGN(StoredLayer stored, matrix.describe());
  Reading reading = stored.readings.front();
  QFUSE_TRY(describeOrder(checkpoint, layer, "weight_g_idx", reading));
  if (checkpoint.has(layer, "weight_zero_point")) {
    QFUSE_ASSIGN(Tensor zeros, checkpoint.get(layer, "weight_zero_point"));
    const Tensor &scales = matrix.scales.tensor;
    bool isPacked = zeros.dtype == "I32";
    QFUSE_TRY(zeros.expectDtype({"I8", "I32", matrix.codes.dtype, "F8_E4M3"}));
    if (isPacked)
      QFUSE_TRY(zeros.expectRank(2));
    QFUSE_TRY(zeros.expectShape(isPacked ? Shape{zeros.shape[0], reading.groups}
                                         : scales.shape,
                                "to match '" + scales.name + "'"));
    reading.bytes += zeros.bytes;
    if (matrix.table.isInteger())
      reading.scheme.offset = OffsetKind::Zero;
  } else {
    reading.lacks = "weight_zero_point";
  }
  for (Reading &each : stored.readings) {
    reading.scheme.bits = each.scheme.bits;
    each = reading;
  }
  return stored;
}

/// Unpacks one row of codes, or one column of zero points, from either layout.
static Error unpackWords(const Tensor &tensor, ArrayRef<uint8_t> bytes,
                         int64_t bits, MutableArrayRef<uint8_t> codes) {
  int64_t words = std::ssize(bytes) / 4, perWord = kPackedWordBits / bits;
  bool isStream = countWords(std::ssize(codes), bits) == words;
  bool isOld = countOldWords(std::ssize(codes), bits) == words;
  if (isStream && (!isOld || kPackedWordBits % bits == 0 || words == 1)) {
    unpackBitStream(bytes, bits, codes);
    return Error::success();
  }
  if (isStream || !isOld)
    return tensor.reject(formatv(
        "holds {0} values of {1} bits in {2} words, which fits {3} of the "
        "layouts before and since compressed-tensors 0.18",
        codes.size(), bits, words, isOld ? "both" : "neither"));
  for (int64_t index = 0; index < std::ssize(codes); ++index)
    codes[index] = endian::read32le(&bytes[index / perWord * 4]) >>
                       index % perWord * bits &
                   ((1 << bits) - 1);
  return Error::success();
}

static Error readCompressedWords(const RowRequest &request, const Tensor &words,
                                 Rows &rows) {
  int64_t rowBytes = 4 * words.shape[1];
  QFUSE_ASSIGN(
      std::vector<uint8_t> bytes,
      words.readBytes(request.first * rowBytes, request.count * rowBytes));
  rows.codes.resize(request.count * request.k);
  for (int64_t row = 0; row < request.count; ++row)
    QFUSE_TRY(unpackWords(
        words, ArrayRef(bytes).slice(row * rowBytes, rowBytes),
        request.scheme.bits,
        MutableArrayRef(rows.codes).slice(row * request.k, request.k)));
  return Error::success();
}

static Error readCompressedZeros(const RowRequest &request,
                                 const Matrix &matrix, Rows &rows) {
  QFUSE_ASSIGN(Tensor zeros,
               request.checkpoint.get(request.layer, "weight_zero_point"));
  if (zeros.dtype != "I32") {
    QFUSE_ASSIGN(rows.offsets, matrix.readTiles(request, zeros));
    for (float &zero : rows.offsets)
      zero += float(request.scheme.symmetricZero());
    return dropConstantZeros(request, zeros, rows);
  }
  int64_t words = zeros.shape[0], groups = zeros.shape[1];
  QFUSE_ASSIGN(std::vector<uint8_t> bytes, zeros.readBytes(0, zeros.bytes));
  bytes = transpose(bytes, words, 4);
  rows.offsets.resize(request.count * groups);
  std::vector<uint8_t> column(request.n);
  for (int64_t group = 0; group < groups; ++group) {
    QFUSE_TRY(unpackWords(zeros,
                          ArrayRef(bytes).slice(4 * words * group, 4 * words),
                          request.scheme.bits, column));
    for (int64_t row = 0; row < request.count; ++row)
      rows.offsets[row * groups + group] = column[request.first + row];
  }
  return dropConstantZeros(request, zeros, rows);
}

static Error readCompressed(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Matrix matrix,
               locateCompressed(request.checkpoint, request.layer));
  if (matrix.codes.dtype == "I32") {
    QFUSE_TRY(readCompressedWords(request, matrix.codes, rows));
  } else {
    QFUSE_ASSIGN(rows.codes, matrix.readCodes(request));
  }
  QFUSE_TRY(matrix.readScales(request, rows));
  if (request.checkpoint.has(request.layer, "weight_zero_point"))
    QFUSE_TRY(readCompressedZeros(request, matrix, rows));
  return applyOrder(request, "weight_g_idx", rows);
}

/// Other widths are packed in two ways, by the loader's version.
static Expected<std::vector<Tensor>> declareCompressed(const Scheme &scheme,
                                                       int64_t n, int64_t k) {
  bool hasZeros = scheme.offset == OffsetKind::Zero;
  if (!llvm::is_contained({2, 4, 8}, scheme.bits) ||
      scheme.offset == OffsetKind::Bias ||
      (scheme.group != kPerChannel && k % scheme.group != 0))
    return fail("compressed-tensors takes 2, 4 or 8 bits without a float bias, "
                "in groups that divide K");
  int64_t groups = scheme.groupCount(k);
  std::vector<Tensor> tensors = {
      {"weight_packed", "I32", {n, countWords(k, scheme.bits)}},
      {"weight_scale", dtypeOf(scheme.floats), {n, groups}},
      {"weight_shape", "I64", {2}}};
  if (hasZeros)
    tensors.push_back(
        {"weight_zero_point", "I32", {countWords(n, scheme.bits), groups}});
  return tensors;
}

/// Packs each row of `length` codes into whole words.
static std::vector<uint8_t> packWords(ArrayRef<uint8_t> codes, int64_t length,
                                      int64_t bits) {
  std::vector<uint8_t> bytes;
  for (; !codes.empty(); codes = codes.drop_front(length)) {
    llvm::append_range(bytes, packBitStream(codes.take_front(length), bits));
    bytes.resize(llvm::alignTo(bytes.size(), kPackedWordBits / 8));
  }
  return bytes;
}

static Buffers encodeCompressed(const Scheme &scheme, int64_t k,
                                const Rows &rows) {
  std::vector<uint8_t> shape(16);
  endian::write64le(shape.data(), rows.count);
  endian::write64le(&shape[8], k);
  Buffers buffers = {packWords(rows.codes, k, scheme.bits),
                     encodeAll(scheme.floats, rows.scales), shape};
  if (scheme.offset == OffsetKind::Zero) {
    std::vector<uint8_t> zeros(rows.offsets.begin(), rows.offsets.end());
    buffers.push_back(transpose(
        packWords(transpose(zeros, rows.count, 1), rows.count, scheme.bits),
        scheme.groupCount(k), kPackedWordBits / 8));
  }
  return buffers;
}

static constexpr StringRef kCompressedParts[] = {
    "weight_packed",     "weight",       "weight_scale",       "weight_shape",
    "weight_zero_point", "weight_g_idx", "weight_global_scale"};
constexpr Codec qfuse::kCompressedTensorsCodec = {.name = "compressed-tensors",
                                                  .parts = kCompressedParts,
                                                  .stacks = true,
                                                  .takesNegativeScales = true,
                                                  .hasShortGroups = true,
                                                  .scalesActivations = true,
                                                  .describe =
                                                      describeCompressed,
                                                  .read = readCompressed,
                                                  .declare = declareCompressed,
                                                  .encode = encodeCompressed};
