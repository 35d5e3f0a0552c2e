//===- Reference.cpp - The real numbers that codes stand for --------------===//
//
// It follows `#qfuse.scheme` and `#qfuse.sides`, and shares nothing with the
// packer or the kernels.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Weights/RowSource.h"

#include <cmath>

using namespace qfuse;

static void decodeGroups(const Scheme &scheme, const Rows &rows, int64_t row,
                         MutableArrayRef<double> weights) {
  auto k = int64_t(weights.size());
  int64_t size = scheme.groupSize(k), tile = row * scheme.groupCount(k);
  for (int64_t start = 0; start < k; start += size, ++tile) {
    double zero = 0, bias = 0;
    if (scheme.offset != OffsetKind::None)
      (scheme.offset == OffsetKind::Zero ? zero : bias) = rows.offsets[tile];
    else if (!scheme.isWide())
      zero = double(scheme.symmetricZero());
    const float *scales = &rows.scales[tile * scheme.scalesPerGroup()];
    double scale = *scales;
    if (scheme.levels) {
      int64_t span = (row * k + start) / scheme.levels.span;
      scale *= rows.outerScales[span];
      bias *= rows.outerOffsets.empty() ? 0 : rows.outerOffsets[span];
    }
    for (int64_t index = start; index < std::min(start + size, k); ++index) {
      int64_t at = row * k + index;
      if (scheme.table.kind == Table::Codebook) {
        weights[index] = scales[rows.codes[at]];
        continue;
      }
      double value = scheme.isWide() ? rows.values[at]
                     : scheme.table.isInteger()
                         ? rows.codes[at]
                         : scheme.table.valueOf(rows.codes[at]);
      weights[index] = (value - zero) * scale + bias;
    }
  }
}

/// By the factors of the Kronecker power, one digit of the index at a time.
static void rotate(int64_t size, MutableArrayRef<double> weights) {
  bool isPowerOfFour = llvm::Log2_64(size) % 2 == 0;
  for (int64_t digit = 1; digit < size; digit *= isPowerOfFour ? 4 : 2) {
    for (int64_t first = 0; first < std::ssize(weights); ++first) {
      if (first / digit % (isPowerOfFour ? 4 : 2) != 0)
        continue;
      double &a = weights[first], &b = weights[first + digit];
      if (!isPowerOfFour) {
        std::tie(a, b) = std::pair(a + b, a - b);
        continue;
      }
      double &c = weights[first + 2 * digit], &d = weights[first + 3 * digit];
      std::tie(a, b, c, d) = std::tuple(a + b + c - d, a + b - c + d,
                                        a - b + c + d, b + c + d - a);
    }
  }
  for (double &weight : weights)
    weight /= std::sqrt(double(size));
}

void qfuse::dequantizeRow(const Scheme &scheme, const Rows &rows, int64_t row,
                          MutableArrayRef<double> weights) {
  auto k = int64_t(weights.size());
  if (scheme.isDense()) {
    std::copy_n(&rows.values[row * k], k, weights.begin());
    return;
  }
  decodeGroups(scheme, rows, row, weights);

  // The weight takes the steps of the input in reverse.
  const Sides &sides = scheme.sides;
  if (sides.factor)
    for (double &weight : weights)
      weight *= rows.factors[row];
  for (int64_t term = 0; term < sides.rank; ++term)
    for (int64_t index = 0; index < k; ++index)
      weights[index] += double(rows.up[row * sides.rank + term]) *
                        rows.down[term * k + index];
  if (sides.rotation != 0)
    rotate(sides.rotation, weights);
  if (sides.gains)
    for (auto [weight, gain] : llvm::zip(weights, rows.gains))
      weight *= gain;
  if (sides.order)
    for (auto [column, weight] : llvm::zip(rows.order, weights.vec()))
      weights[column] = weight;
}

std::vector<float> qfuse::dequantizeRows(const Scheme &scheme, int64_t k,
                                         const Rows &rows) {
  std::vector<double> exact(k);
  std::vector<float> values;
  for (int64_t row = 0; row < rows.count; ++row) {
    dequantizeRow(scheme, rows, row, exact);
    llvm::append_range(values, exact);
  }
  return values;
}
