//===- Matrix.cpp - Codes in rows, with a scale per tile ------------------===//

#include "qfuse/Formats/Matrix.h"

#include <cmath>

using namespace qfuse;

namespace {

struct Tiling {
  int64_t rows, groups;
};

} // namespace

Expected<Matrix> Matrix::of(const Tensor &codes, const Tensor &scales) {
  if (codes.floatKind())
    return codes.reject("holds floats beside '" + scales.name +
                        "': it was calibrated, but not compressed");
  QFUSE_TRY(codes.expectDtype(
      {"I8", "U8", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ"}));
  QFUSE_TRY(codes.expectRank(2));
  int64_t n = codes.shape[0], k = codes.shape[1];
  if (codes.dtype == "U8")
    return Matrix{codes, n, 2 * k, {4}, kE2M1, {scales}};
  return Matrix{codes,   n, k, {8}, tableOfDtype(codes.dtype).value_or(Table()),
                {scales}};
}

static Expected<Tiling> findTiling(const Matrix &matrix) {
  const Tensor &scales = matrix.scales.tensor;
  if (!matrix.scales.fusedRows.empty())
    return Tiling{1, 1};
  Shape shape = scales.shape;
  shape.resize(std::max<size_t>(shape.size(), 2), 1);
  int64_t tiles = shape[0], groups = shape[1];
  if (shape.size() == 2 && tiles >= 1 && groups >= 1 && groups <= matrix.k) {
    auto rows = int64_t(llvm::PowerOf2Ceil(llvm::divideCeil(matrix.n, tiles)));
    if (llvm::divideCeilSigned(matrix.n, rows) == tiles)
      return Tiling{rows, groups};
  }
  return scales.reject(formatv("has shape {0}, which does not tile the {1} x "
                               "{2} codes of '{3}'",
                               printShape(scales.shape), matrix.n, matrix.k,
                               matrix.codes.name));
}

/// The narrowest type that holds every value of the scales exactly.
static Expected<FloatKind> chooseScaleType(const Multiplier &scales) {
  StringRef dtype = scales.tensor.dtype;
  QFUSE_TRY(scales.tensor.expectDtype(
      {"F16", "BF16", "F32", "F8_E4M3", "F8_E8M0", "U8"}));
  if (scales.divides)
    return FloatKind::F32;
  return parseFloatKind(dtype).value_or(dtype == "F8_E4M3" ? FloatKind::F16
                                                           : FloatKind::BF16);
}

Expected<StoredLayer> Matrix::describe() const {
  if (k > kMaxDimension)
    return codes.reject(formatv("has rows of over {0} codes", kMaxDimension));
  QFUSE_ASSIGN(FloatKind floats, chooseScaleType(scales));
  QFUSE_ASSIGN(Tiling tiling, findTiling(*this));
  Reading reading{
      {.group = guessGroup(k, tiling.groups),
       .floats = floats,
       .table = table,
       .sides = {.factor = factor.has_value(), .gains = gains.has_value()}},
      k,
      tiling.groups,
      codes.bytes + scales.tensor.bytes};
  if (factor) {
    QFUSE_ASSIGN(FloatKind kind, factor->tensor.expectFloat());
    if (factor->fusedRows.empty() && factor->tensor.bytes != bytesOf(kind))
      return factor->tensor.reject("has shape " +
                                   printShape(factor->tensor.shape) +
                                   ", expected one value");
    reading.bytes += factor->tensor.bytes;
  }
  if (gains) {
    QFUSE_TRY(gains->expectFloat().takeError());
    QFUSE_TRY(gains->expectShape(k, "to match '" + codes.name + "'"));
    reading.bytes += gains->bytes;
  }
  StoredLayer stored{n, {}, codes};
  if (tiling.rows > 1 && (tiling.rows < n || tiling.groups > 1))
    stored.blockScales = scales.tensor;
  for (int64_t bits : widths) {
    reading.scheme.bits = bits;
    stored.readings.push_back(reading);
  }
  return stored;
}

Expected<std::vector<uint8_t>>
Matrix::readCodes(const RowRequest &request) const {
  int64_t rowBytes = codes.bytes / n, bits = request.scheme.bits;
  QFUSE_ASSIGN(
      std::vector<uint8_t> bytes,
      codes.readBytes(request.first * rowBytes, request.count * rowBytes));
  if (codes.dtype == "I8") {
    uint8_t seen = 0;
    for (uint8_t &byte : bytes)
      seen |= byte += request.scheme.symmetricZero();
    if (seen >> bits != 0)
      return codes.reject(formatv("holds values that do not fit the {0} bits "
                                  "of the config\nnote: correct its width",
                                  bits));
    return bytes;
  }
  std::vector<uint8_t> result(request.count * k);
  for (int64_t row = 0; row < request.count; ++row)
    unpackBitStream(ArrayRef(bytes).slice(row * rowBytes, rowBytes), bits,
                    MutableArrayRef(result).slice(row * k, k));
  return result;
}

static Expected<std::vector<float>> readNumbers(const Tensor &tensor,
                                                int64_t first, int64_t count) {
  if (tensor.floatKind())
    return tensor.readFloats(first, count);
  std::array<float, 256> numbers;
  std::optional<Table> table = tableOfDtype(tensor.dtype);
  for (int byte = 0; byte <= UINT8_MAX; ++byte) {
    if (table)
      numbers[byte] = float(table->valueOf(byte));
    else if (tensor.dtype == "I8")
      numbers[byte] = int8_t(byte);
    else
      numbers[byte] = byte == UINT8_MAX ? NAN : std::ldexp(1.0F, byte - 127);
  }
  QFUSE_ASSIGN(std::vector<uint8_t> bytes, tensor.readBytes(first, count));
  std::vector<float> values(count);
  for (auto [value, byte] : llvm::zip(values, bytes))
    value = numbers[byte];
  return values;
}

/// Each requested row's value, from a tensor with one for each run of `rows`.
static Expected<std::vector<float>> readRuns(const RowRequest &request,
                                             const Tensor &tensor,
                                             ArrayRef<int64_t> rows) {
  QFUSE_ASSIGN(std::vector<float> stored,
               readNumbers(tensor, 0, std::ssize(rows)));
  std::vector<float> values;
  for (auto [value, count] : llvm::zip(stored, rows))
    values.insert(values.end(), count, value);
  return ArrayRef(values).slice(request.first, request.count).vec();
}

Expected<std::vector<float>> Matrix::readTiles(const RowRequest &request,
                                               const Tensor &tiles) const {
  if (!scales.fusedRows.empty())
    return readRuns(request, tiles, scales.fusedRows);
  QFUSE_ASSIGN(Tiling tiling, findTiling(*this));
  auto [rows, groups] = tiling;
  int64_t first = request.first / rows, end = request.first + request.count;
  QFUSE_ASSIGN(
      std::vector<float> stored,
      readNumbers(tiles, first * groups,
                  (llvm::divideCeilSigned(end, rows) - first) * groups));
  std::vector<float> values;
  for (int64_t row = request.first; row < end; ++row)
    llvm::append_range(
        values, ArrayRef(stored).slice((row / rows - first) * groups, groups));
  return values;
}

static Error invertAndCheck(const Multiplier &source,
                            MutableArrayRef<float> values) {
  for (float &value : values) {
    value = source.divides ? 1 / value : value;
    if (!std::isfinite(value))
      return source.tensor.reject(source.divides
                                      ? "holds a divisor that is 0 or NaN"
                                      : "holds a NaN or an infinity");
  }
  return Error::success();
}

Error Matrix::readScales(const RowRequest &request, Rows &rows) const {
  QFUSE_ASSIGN(rows.scales, readTiles(request, scales.tensor));
  QFUSE_TRY(invertAndCheck(scales, rows.scales));
  if (factor) {
    ArrayRef<int64_t> runs = factor->fusedRows;
    QFUSE_ASSIGN(rows.factors, readRuns(request, factor->tensor,
                                        runs.empty() ? ArrayRef(n) : runs));
    QFUSE_TRY(invertAndCheck(*factor, rows.factors));
  }
  if (gains) {
    QFUSE_ASSIGN(rows.gains, gains->readFloats(0, k));
  }
  return Error::success();
}

Error Matrix::read(const RowRequest &request, Rows &rows) const {
  QFUSE_ASSIGN(rows.codes, readCodes(request));
  return readScales(request, rows);
}
