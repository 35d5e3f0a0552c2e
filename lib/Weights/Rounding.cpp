//===- Rounding.cpp - From floats to codes --------------------------------===//

#include "qfuse/Weights/Rounding.h"

#include "qfuse/Weights/GridSearch.h"
#include "llvm/Support/Parallel.h"

#include <cmath>

using namespace qfuse;

/// Without inputs to tell, large weights count for more. Some models depend on
/// a few of them, which plain least squares would clip.
static ArrayRef<float>
guessImportance(ArrayRef<float> values,
                llvm::SmallVectorImpl<float> &importance) {
  float sum = 0;
  for (float value : values)
    sum += value * value;
  float inverse = std::isnormal(sum) ? float(values.size()) / sum : 0;
  importance.resize(values.size());
  llvm::transform(values, importance.begin(),
                  [=](float value) { return 1 + value * value * inverse; });
  return importance;
}

Error qfuse::roundRows(const Codec &codec, const Scheme &scheme, int64_t k,
                       Rows &rows, RoundingMethod method,
                       ArrayRef<float> importance) {
  std::vector<float> values = std::exchange(rows.values, {});
  auto isFinite = [](float value) { return std::isfinite(value); };
  if (!llvm::all_of(values, isFinite))
    return fail("holds a NaN or an infinity");

  int64_t size = scheme.groupSize(k), groups = scheme.groupCount(k);
  auto top = float((1 << scheme.bits) - 1);
  rows.codes.resize(values.size());
  rows.scales.resize(rows.count * groups);
  rows.offsets.resize(rows.count * groups);
  llvm::parallelFor(0, rows.count, [&](int64_t row) {
    SmallVector<float, 128> guessed;
    for (int64_t group = 0; group < groups; ++group) {
      int64_t first = group * size, index = row * groups + group;
      ArrayRef<float> own(&values[row * k + first], std::min(size, k - first));
      Grid grid =
          method == RoundingMethod::Nearest
              ? spanValues(codec, scheme, own)
              : searchGrid(codec, scheme, own,
                           importance.empty() ? guessImportance(own, guessed)
                                              : importance.slice(first));
      rows.scales[index] = grid.scale;
      rows.offsets[index] =
          scheme.offset == OffsetKind::Zero ? grid.zero : grid.bias;
      if (isFinite(grid.scale) && isFinite(grid.bias))
        llvm::transform(own, &rows.codes[row * k + first], [=](float value) {
          return uint8_t(grid.encode(value, top));
        });
    }
  });
  if (!llvm::all_of(llvm::concat<float>(rows.scales, rows.offsets), isFinite))
    return fail("holds values too large for {0} scales", nameOf(scheme.floats));
  if (scheme.offset == OffsetKind::None)
    rows.offsets.clear();
  return Error::success();
}
