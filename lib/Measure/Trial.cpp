//===- Trial.cpp - Inputs, and what they must give ------------------------===//

#include "qfuse/Measure/Trial.h"

#include <random>

using namespace qfuse;

/// For each row count; over fewer, the error would be too noisy to judge.
static constexpr int64_t kMinOutputs = 1024;

static constexpr float kOutlier = 12;

/// Gaussian with one outlier, or as large as int8 allows throughout and so
/// exact in it: all positive, all negative, or with signs that change every
/// two.
static std::vector<float> makeInput(int64_t rows, int64_t k, bool isExtreme,
                                    int64_t call) {
  std::vector<float> x(rows * k);
  std::mt19937 random(call);
  std::normal_distribution<float> gaussian;
  for (int64_t index = 0; index < rows * k; ++index) {
    int64_t pattern = (index / k + call) % 3;
    bool isNegative = pattern == 1 || (pattern == 2 && index % k % 4 >= 2);
    x[index] = !isExtreme ? gaussian(random) : isNegative ? -127 : 127;
  }
  // Shorter rows could not tell it from their other inputs.
  for (int64_t row = 0; !isExtreme && k >= kMaxBlockSize && row < rows; ++row)
    x[row * k + random() % k] = kOutlier;
  return x;
}

std::vector<double> qfuse::multiplyExactly(const WeightLayout &layout,
                                           const Rows &rows,
                                           ArrayRef<float> x) {
  int64_t n = rows.count, k = layout.k, count = std::ssize(x) / k;
  std::vector<double> y(count * n), weights(k);
  for (int64_t channel = 0; channel < n; ++channel) {
    dequantizeRow(layout.scheme, rows, channel, weights);
    double bias = rows.bias.empty() ? 0 : rows.bias[channel];
    for (int64_t row = 0; row < count; ++row)
      y[row * n + channel] =
          std::inner_product(weights.begin(), weights.end(), &x[row * k], bias);
  }
  return y;
}

double qfuse::getErrorLimit(Activations activations) {
  if (activations == Activations::F32)
    return 1e-5;
  return activations == Activations::F16 ? 5e-3 : 1e-2;
}

Trial::Trial(const Layer &layer, const Rows &rows, ArrayRef<int64_t> rowCounts,
             bool isExtreme) {
  std::vector<float> inputs;
  for (int64_t count : rowCounts) {
    for (int64_t call = 0; call * count * layer.n < kMinOutputs; ++call) {
      calls.push_back({count, makeInput(count, layer.layout.k, isExtreme, call),
                       std::vector<float>(count * layer.n)});
      llvm::append_range(inputs, calls.back().x);
    }
  }
  exact = multiplyExactly(layer.layout, rows, inputs);
}

MutableArrayRef<LinearCall> Trial::clearCalls() {
  for (LinearCall &call : calls)
    llvm::fill(call.y, NAN);
  return calls;
}

double Trial::measure() const {
  std::map<int64_t, std::pair<double, double>> byRows;
  const double *next = exact.data();
  for (const LinearCall &call : calls) {
    auto &[missed, total] = byRows[call.rows];
    for (float found : call.y) {
      double expected = *next++;
      missed += std::pow(found - expected, 2);
      total += expected * expected;
    }
  }
  double worst = 0;
  for (auto [missed, total] : llvm::make_second_range(byRows))
    if (missed != 0)
      worst = std::max(worst, std::isnan(missed) ? INFINITY
                                                 : std::sqrt(missed / total));
  return worst;
}

Expected<Rows> qfuse::makeExtremeRows(const Layer &layer, size_t, int64_t first,
                                      int64_t count) {
  const Scheme &scheme = layer.scheme();
  int64_t k = layer.layout.k, tiles = count * scheme.groupCount(k);
  Rows rows{.count = count,
            .scales = std::vector<float>(tiles, 1),
            .offsets = std::vector<float>(
                tiles, scheme.offset == OffsetKind::Zero ? 1 : -1),
            .bias = std::vector<float>(count)};
  // Inner integers may have no sign, so the outer floats take it.
  if (scheme.levels) {
    rows.offsets.assign(tiles, 1);
    rows.outerScales.assign(count * layer.layout.spanCount(), 1);
    rows.outerOffsets.assign(rows.outerScales.size(), -1);
  }
  // A float's largest code has no sign.
  int most = (1 << scheme.bits) - 1,
      other = scheme.table.hasSign ? most / 2 : 0;
  for (int64_t row = first; row < first + count; ++row)
    rows.codes.insert(rows.codes.end(), k, row % 2 ? most : other);
  // Sides that change nothing.
  rows.factors.assign(count, 1);
  rows.up.assign(count * scheme.sides.rank, 0);
  llvm::append_range(rows.order, llvm::seq(int32_t(k)));
  rows.gains.assign(k, 1);
  rows.down.assign(k * scheme.sides.rank, 0);
  return rows;
}
