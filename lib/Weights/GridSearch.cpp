//===- GridSearch.cpp - Choosing a group's scale and offset ---------------===//
//
// A grid that spans a group's range spends its steps on the two extremes. The
// search starts from grids that clip those a little, fits each to its codes by
// least squares, and scores the best ones again as they would be stored.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Weights/GridSearch.h"

#include <cmath>

using namespace qfuse;

static constexpr size_t kLanes = 4, kStarts = kLanes * kLanes;

namespace {

/// Each lane scores one grid, so that no sum crosses lanes, and the result is
/// the same on any CPU.
using Lanes = float __attribute__((vector_size(4 * kLanes)));

struct Scored {
  Grid grid;
  double error;
};

/// A grid as it is, and after least squares has fitted it to its own codes.
struct Score {
  Scored given, fitted;
};

struct Range {
  explicit Range(ArrayRef<float> values) : low(values[0]), high(values[0]) {
    for (float value : values) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  float extreme() const { return -low > high ? low : high; }

  float low, high;
};

} // namespace

/// A symmetric grid has one more code below the middle than above, which a
/// negative scale can give to whichever side needs it.
static bool mayNegate(const Codec &codec, const Scheme &scheme) {
  return codec.takesNegativeScales || scheme.bits == 1;
}

static Grid store(const Scheme &scheme, Grid grid) {
  return {roundTo(scheme.floats, grid.scale), grid.zero,
          roundTo(scheme.floats, grid.bias)};
}

static Grid span(const Codec &codec, const Scheme &scheme, Range range) {
  auto middle = float(scheme.symmetricZero()), top = 2 * middle - 1;
  if (scheme.offset == OffsetKind::Bias)
    return {.scale = (range.high - range.low) / top, .bias = range.low};
  if (scheme.offset == OffsetKind::None)
    return {mayNegate(codec, scheme)
                ? -range.extreme() / middle
                : std::fabs(range.extreme()) / (middle - 1),
            middle};
  float low = std::min(range.low, 0.0F), high = std::max(range.high, 0.0F);
  float scale = (high - low) / top;
  float zero = scale > 0 ? std::nearbyint(-low / scale) : middle;
  // Readers disagree about a zero point of 0, which GPTQ stores as -1.
  return zero > 0 ? Grid{scale, zero} : Grid{high / std::max(top - 1, 1.0F), 1};
}

Grid qfuse::spanValues(const Codec &codec, const Scheme &scheme,
                       ArrayRef<float> values) {
  return store(scheme, span(codec, scheme, Range(values)));
}

/// Grids that leave the ends of the range up to `reach` steps outside.
static std::array<Grid, kStarts>
listStarts(const Codec &codec, const Scheme &scheme, Range range, float reach) {
  auto middle = float(scheme.symmetricZero()), top = 2 * middle - 1;
  if (scheme.offset == OffsetKind::Zero) {
    range.low = std::min(range.low, 0.0F);
    range.high = std::max(range.high, 0.0F);
  }
  std::array<Grid, kStarts> starts;
  for (auto [index, grid] : llvm::enumerate(starts)) {
    if (scheme.offset == OffsetKind::None) {
      float extreme = range.extreme();
      bool isBelow = extreme < 0 || mayNegate(codec, scheme);
      float end = isBelow ? middle : middle - 1;
      float steps = std::lerp(std::max(end - 1.25F, end / 2), end + reach,
                              float(index) / (kStarts - 1));
      grid = {(isBelow ? -extreme : extreme) / steps, middle};
      continue;
    }
    auto [row, column] = std::div(int(index), kLanes);
    float below = reach * float(row) / (kLanes - 1),
          above = reach * float(column) / (kLanes - 1);
    float scale = (range.high - range.low) / (below + top + above);
    float bias = range.low + below * scale;
    grid =
        scheme.offset == OffsetKind::Bias
            ? Grid{scale, 0, bias}
            : Grid{scale, std::clamp(std::nearbyint(-bias / scale), 1.0F, top)};
  }
  return starts;
}

/// The sums are of each value's distance from its code, in steps. Sums of the
/// values themselves would cancel, and leave no digits of a small error.
static std::array<Score, kLanes> score(const Scheme &scheme, const Grid *grids,
                                       ArrayRef<float> values,
                                       ArrayRef<float> importance) {
  Lanes inverse, bias, lowest;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    inverse[lane] = 1 / grids[lane].scale;
    bias[lane] = grids[lane].bias;
    lowest[lane] = -grids[lane].zero;
  }
  Lanes highest = lowest + float((1 << scheme.bits) - 1);
  // Weighted sums of products of the code q, less its zero, and the distance r.
  Lanes q = {}, qq = {}, qr = {}, r = {}, rr = {};
  float total = 0;
  for (auto [value, weight] : llvm::zip_first(values, importance)) {
    Lanes steps = (value - bias) * inverse;
    Lanes code = steps > lowest ? steps : lowest;
    code = Grid::roundSmall(code < highest ? code : highest);
    Lanes distance = steps - code;
    q += weight * code;
    qq += weight * code * code;
    qr += weight * distance * code;
    r += weight * distance;
    rr += weight * distance * distance;
    total += weight;
  }

  // The line r = slope * q + shift.
  Lanes slope = qr / qq, shift = {};
  if (scheme.offset == OffsetKind::Bias) {
    slope = (qr - q * r / total) / (qq - q * q / total);
    shift = (r - slope * q) / total;
  }
  Lanes rest = rr - slope * qr - shift * r;
  std::array<Score, kLanes> scores;
  for (auto [lane, result] : llvm::enumerate(scores)) {
    Grid grid = grids[lane];
    auto unscale = [&](float error) {
      return std::isfinite(error) ? double(error) * grid.scale * grid.scale
                                  : INFINITY;
    };
    result = {{grid, unscale(rr[lane])},
              {{grid.scale * (1 + slope[lane]), grid.zero,
                grid.bias + grid.scale * shift[lane]},
               unscale(rest[lane])}};
  }
  return scores;
}

Grid qfuse::searchGrid(const Codec &codec, const Scheme &scheme,
                       ArrayRef<float> values, ArrayRef<float> importance) {
  Range range(values);
  std::array<Grid, kLanes> finalists = {
      store(scheme, span(codec, scheme, range))};
  if (!std::isnormal(finalists[0].scale))
    return finalists[0];

  // The more values a group has, the further out its extremes lie.
  constexpr size_t kShortGroup = 128;
  float reach =
      1 +
      float(llvm::Log2_64_Ceil(llvm::divideCeil(values.size(), kShortGroup)) *
            std::min(1 << scheme.bits, 16)) /
          24;
  std::array<Grid, kStarts> starts = listStarts(codec, scheme, range, reach);
  SmallVector<Scored, kStarts> fits;
  for (size_t first = 0; first < kStarts; first += kLanes)
    for (const Score &result :
         score(scheme, &starts[first], values, importance))
      fits.push_back(result.fitted);
  for (Grid &finalist : llvm::drop_begin(finalists)) {
    Scored *next = std::ranges::min_element(fits, {}, &Scored::error);
    finalist = store(scheme, next->grid);
    next->error = INFINITY;
  }

  Scored best = {finalists[0], INFINITY};
  for (int round = 0; round < 2; ++round) {
    std::array scores = score(scheme, finalists.data(), values, importance);
    for (auto [finalist, result] : llvm::zip(finalists, scores)) {
      if (result.given.error < best.error &&
          (finalist.scale > 0 ||
           (scheme.offset == OffsetKind::None && mayNegate(codec, scheme))))
        best = result.given;
      finalist = store(scheme, result.fitted.grid);
    }
  }
  return best.grid;
}
