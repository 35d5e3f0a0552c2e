//===- Rounding.cpp - From floats to the nearest codes --------------------===//

#include "qfuse/Weights/Rounding.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>

using namespace qfuse;

namespace {

/// value = (code - zero) * scale + bias.
struct Grid {
  float scale, zero = 0, bias = 0;
};

} // namespace

static float roundTo(FloatKind kind, float value) {
  if (kind == FloatKind::F32)
    return value;
  llvm::APFloat number(value);
  bool isInexact = false;
  number.convert(kind == FloatKind::F16 ? llvm::APFloat::IEEEhalf()
                                        : llvm::APFloat::BFloat(),
                 llvm::APFloat::rmNearestTiesToEven, &isInexact);
  return number.convertToFloat();
}

static Grid chooseGrid(const Codec &codec, const Scheme &scheme, float low,
                       float high) {
  auto middle = float(scheme.symmetricZero()), top = 2 * middle - 1;
  auto store = [&](float value) { return roundTo(scheme.floats, value); };
  if (scheme.offset == OffsetKind::Bias)
    return {.scale = store((high - low) / top), .bias = store(low)};
  if (scheme.offset == OffsetKind::None) {
    // There is one more code below the middle than above, which a negative
    // scale can give to whichever side needs it.
    float extreme = -low > high ? low : high;
    bool usesAllCodes = codec.storesZeros || scheme.bits == 1;
    return {store(usesAllCodes ? -extreme / middle
                               : std::fabs(extreme) / (middle - 1)),
            middle};
  }
  low = std::min(low, 0.0F);
  high = std::max(high, 0.0F);
  float scale = (high - low) / top;
  float zero = scale > 0 ? std::nearbyint(-low / scale) : middle;
  // Readers disagree about a zero point of 0, which GPTQ stores as -1.
  return zero > 0 ? Grid{store(scale), zero} : Grid{store(high / (top - 1)), 1};
}

Error qfuse::roundToNearest(const Codec &codec, const Scheme &scheme, int64_t k,
                            Rows &rows) {
  std::vector<float> values = std::exchange(rows.values, {});
  if (!llvm::all_of(values, [](float value) { return std::isfinite(value); }))
    return fail("holds a NaN or an infinity");
  rows.codes.resize(values.size());
  auto top = float((1 << scheme.bits) - 1);
  for (int64_t at = 0; at < std::ssize(values);) {
    ArrayRef<float> group(&values[at],
                          std::min(scheme.groupSize(k), k - at % k));
    auto [low, high] = std::ranges::minmax(group);
    Grid grid = chooseGrid(codec, scheme, low, high);
    if (!std::isfinite(grid.scale) || !std::isfinite(grid.bias))
      return fail("holds values too large for {0} scales",
                  nameOf(scheme.floats));
    rows.scales.push_back(grid.scale);
    if (scheme.offset != OffsetKind::None)
      rows.offsets.push_back(scheme.offset == OffsetKind::Zero ? grid.zero
                                                               : grid.bias);
    for (float value : group) {
      float steps =
          grid.scale == 0 ? 0 : std::rint((value - grid.bias) / grid.scale);
      rows.codes[at++] = uint8_t(std::clamp(steps + grid.zero, 0.0F, top));
    }
  }
  return Error::success();
}
