//===- Feedback.cpp - Rounding that keeps a layer's outputs ---------------===//

#include "qfuse/Calibration/Feedback.h"

#include "qfuse/Weights/Rounding.h"
#include "llvm/Support/Parallel.h"

#include <cblas.h>
#include <cmath>

/// LAPACK's Cholesky factorization, which OpenBLAS has without its header.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int spotrf_(const char *half, const int *size, float *matrix,
                       const int *stride, int *status);

using namespace qfuse;

// These gave the least divergence for SmolLM2-135M, on text that the benchmark
// does not score.

/// Every column's mean square gains this share of the average, since other text
/// may use a column that this text does not. Lookups use all of them.
static constexpr double kFloor = 0.005, kLookupFloor = 0.05;
/// Few rows of many columns correlate by chance. So the diagonal of the
/// correlations gains this times the root of their ratio.
static constexpr double kDamping = 0.6, kLeastDamping = 0.01;
/// A large input is often steady, so its errors add up over tokens and cost
/// more than their squares say.
static constexpr double kImportancePower = 1.25;
/// A row counts at most as much as this many median ones, and an expert's prior
/// as much as this many of its own.
static constexpr double kMostSquares = 256, kPriorRows = 32;

/// Threads take whole tiles of a fixed size, and each calls BLAS alone, so the
/// sums are the same for any number of threads.
static constexpr int kTile = 384;

namespace {
/// The lower half of a symmetric matrix, column by column.
struct Triangle {
  float *at(int row, int column) {
    return &values[size_t(column) * size + row];
  }
  /// From row and column `first` on, adds `factor` times x x', where x has a
  /// row for each of the matrix's and `depth` columns.
  void update(int first, const float *x, int depth, float factor);
  /// Replaces it by L, where L L' is the matrix. False if there is none.
  bool factorize();

  int size;
  std::vector<float> values = std::vector<float>(size_t(size) * size);
};
} // namespace

void Triangle::update(int first, const float *x, int depth, float factor) {
  SmallVector<std::pair<int, int>> tiles;
  for (int column = first; column < size; column += kTile)
    for (int row = column; row < size; row += kTile)
      tiles.emplace_back(row, column);
  llvm::parallelForEach(tiles, [&](std::pair<int, int> tile) {
    auto [row, column] = tile;
    int rows = std::min(kTile, size - row),
        columns = std::min(kTile, size - column);
    if (row == column)
      cblas_ssyrk(CblasColMajor, CblasLower, CblasNoTrans, rows, depth, factor,
                  x + row, size, 1, at(row, column), size);
    else
      cblas_sgemm(CblasColMajor, CblasNoTrans, CblasTrans, rows, columns, depth,
                  factor, x + row, size, x + column, size, 1, at(row, column),
                  size);
  });
}

bool Triangle::factorize() {
  for (int first = 0; first < size; first += kTile) {
    int width = std::min(kTile, size - first), status = 0;
    spotrf_("L", &width, at(first, first), &size, &status);
    if (status != 0)
      return false;
    llvm::parallelFor(1, ceilDiv(size - first, kTile), [&](int tile) {
      int row = first + tile * kTile;
      cblas_strsm(CblasColMajor, CblasRight, CblasLower, CblasTrans,
                  CblasNonUnit, std::min(kTile, size - row), width, 1,
                  at(first, first), size, at(row, first), size);
    });
    update(first + width, at(0, first), width, -1);
  }
  return true;
}

/// What to multiply each row by. A few tokens, such as a window's first, have
/// inputs thousands of times as large as the rest, and would drown those out.
static std::vector<float> limitRows(const Inputs &inputs, int64_t k) {
  std::vector<double> squares(inputs.size());
  llvm::parallelFor(0, inputs.size(), [&](size_t row) {
    squares[row] = cblas_dsdot(int(k), inputs[row], 1, inputs[row], 1);
  });
  std::vector<double> sorted = squares;
  llvm::sort(sorted);
  double most = sorted.empty() ? 0 : kMostSquares * sorted[sorted.size() / 2];
  std::vector<float> factors;
  factors.reserve(squares.size());
  for (double own : squares)
    factors.push_back(own > most && most > 0 ? float(std::sqrt(most / own))
                                             : 1);
  return factors;
}

static std::vector<double> sumSquares(const Inputs &inputs,
                                      ArrayRef<float> factors, int64_t k) {
  std::vector<double> sums(k);
  llvm::parallelFor(0, ceilDiv(k, kTile), [&](int64_t tile) {
    int64_t first = tile * kTile, end = std::min(first + kTile, k);
    for (auto [row, factor] : llvm::zip(inputs, factors))
      for (int64_t column = first; column < end; ++column)
        sums[column] += double(row[column] * factor) * (row[column] * factor);
  });
  return sums;
}

std::vector<double> qfuse::measureSquares(const Inputs &inputs, int64_t k) {
  std::vector<double> squares = sumSquares(inputs, limitRows(inputs, k), k);
  for (double &square : squares)
    square /= double(inputs.size());
  return squares;
}

Expected<Moments> Moments::of(const Inputs &inputs, int64_t columns,
                              ArrayRef<double> prior, bool isLookedUp,
                              RoundingMethod method) {
  openblas_set_num_threads(1);
  auto k = int(columns);
  std::vector<float> factors = limitRows(inputs, k);
  std::vector<double> squares = sumSquares(inputs, factors, k);
  double count = double(inputs.size()) + (prior.empty() ? 0 : kPriorRows);
  for (auto [square, usual] : llvm::zip(squares, prior))
    square += kPriorRows * usual;
  double mean = std::max(llvm::sum_of(squares) / count / k, 0x1p-100);
  for (double &square : squares)
    square = square / count + mean * (isLookedUp ? kLookupFloor : kFloor);

  Moments moments;
  for (double square : squares)
    moments.importance.push_back(float(square / mean));
  if (method != RoundingMethod::Feedback)
    return moments;
  llvm::append_range(moments.order, llvm::seq<int64_t>(k));
  std::ranges::sort(moments.order, {}, [&](int64_t column) {
    return std::pair(squares[column], column);
  });
  std::vector<float> sizes;
  sizes.reserve(k);
  std::vector<float> inverses;
  inverses.reserve(k);
  for (int64_t column : moments.order) {
    sizes.push_back(float(std::sqrt(squares[column])));
    inverses.push_back(1 / sizes.back());
  }

  // Correlations, which floats can factor however unequal the columns are.
  constexpr size_t kRowsInBatch = 1024;
  Triangle matrix{k};
  std::vector<float> batch(kRowsInBatch * k);
  for (size_t first = 0; first < inputs.size(); first += kRowsInBatch) {
    size_t rows = std::min(kRowsInBatch, inputs.size() - first);
    llvm::parallelFor(0, rows, [&](size_t row) {
      const float *input = inputs[first + row], factor = factors[first + row];
      for (auto [value, column, inverse] : llvm::zip_first(
               MutableArrayRef(&batch[row * k], k), moments.order, inverses))
        value = input[column] * factor * inverse;
    });
    matrix.update(0, batch.data(), int(rows), float(1 / count));
  }
  for (int place = 0; place < k; ++place)
    *matrix.at(place, place) =
        float(1 + kLeastDamping + kDamping * std::sqrt(k / count));
  if (!matrix.factorize())
    return fail("has inputs whose correlations cannot be factored");

  llvm::parallelFor(0, k, [&](int column) {
    float pivot = *matrix.at(column, column) * sizes[column];
    moments.importance[moments.order[column]] =
        float(std::pow(double(pivot) * pivot / mean, kImportancePower));
    for (int row = column; row < k; ++row)
      *matrix.at(row, column) *= sizes[row] / pivot;
  });
  moments.feedback = std::move(matrix.values);
  return moments;
}

/// A block of columns takes all earlier blocks' errors in one product.
void Moments::feedErrors(const Scheme &scheme, ArrayRef<float> weights,
                         Rows &rows) const {
  constexpr int kBlock = 64;
  auto k = int(order.size()), n = int(rows.count);
  int64_t groups = scheme.groupCount(k);
  auto top = float((1 << scheme.bits) - 1);
  // All of these have one column's rows side by side. `errors` starts with the
  // weights.
  std::vector<float> errors(size_t(k) * n), sums(size_t(kBlock) * n);
  std::vector<uint8_t> codes(errors.size());
  std::vector<Grid> grids(groups * n);
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t place = 0; place < k; ++place)
      errors[place * n + row] = weights[row * k + order[place]];
    for (int64_t group = 0; group < groups; ++group)
      grids[group * n + row] = Grid::of(scheme, rows, row * groups + group);
  }

  for (int64_t end = k; end > 0; end -= kBlock) {
    int64_t begin = std::max<int64_t>(end - kBlock, 0);
    llvm::fill(sums, 0);
    cblas_sgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, n, int(end - begin),
                int(k - end), 1, errors.data() + end * n, n,
                feedback.data() + begin * k + end, k, 1, sums.data(), n);
    for (int64_t place = end - 1; place >= begin; --place) {
      float *sum = &sums[(place - begin) * n], *error = &errors[place * n];
      cblas_sgemv(CblasColMajor, CblasNoTrans, n, int(end - place - 1), 1,
                  error + n, n, feedback.data() + place * k + place + 1, 1, 1,
                  sum, 1);
      const Grid *grid = &grids[order[place] / scheme.groupSize(k) * n];
      uint8_t *column = &codes[place * n];
      for (int row = 0; row < n; ++row) {
        float code = grid[row].encode(error[row] + sum[row], top);
        column[row] = uint8_t(code);
        error[row] -= grid[row].decode(code);
      }
    }
  }
  for (int64_t row = 0; row < n; ++row)
    for (int64_t place = 0; place < k; ++place)
      rows.codes[row * k + order[place]] = codes[place * n + row];
}

Error Moments::round(const Codec &codec, const Scheme &scheme,
                     Rows &rows) const {
  std::vector<float> weights = rows.values;
  QFUSE_TRY(roundRows(codec, scheme, std::ssize(importance), rows,
                      RoundingMethod::Weighted, importance));
  if (!feedback.empty())
    feedErrors(scheme, weights, rows);
  return Error::success();
}
