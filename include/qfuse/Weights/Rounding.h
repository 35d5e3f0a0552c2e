//===- Rounding.h - From floats to codes ----------------------------------===//

#ifndef QFUSE_WEIGHTS_ROUNDING_H
#define QFUSE_WEIGHTS_ROUNDING_H

#include "qfuse/Formats/Codec.h"

namespace qfuse {

/// The values that the codes of one group stand for.
struct Grid {
  /// That of group `index`, counted through all of `rows`.
  static Grid of(const Scheme &scheme, const Rows &rows, int64_t index) {
    if (scheme.offset == OffsetKind::Bias)
      return {rows.scales[index], 0, rows.offsets[index]};
    return {rows.scales[index], scheme.offset == OffsetKind::Zero
                                    ? rows.offsets[index]
                                    : float(scheme.symmetricZero())};
  }

  float decode(float code) const { return (code - zero) * scale + bias; }
  /// The nearest code from 0 to `top`.
  float encode(float value, float top) const {
    float steps = scale == 0 ? 0 : (value - bias) / scale;
    return roundSmall(std::min(std::max(steps, -zero), top - zero)) + zero;
  }
  /// To the nearest integer, for floats or vectors of them under 2^22. Unlike
  /// std::rint, this needs no call on any CPU.
  template <typename Floats>
  static Floats roundSmall(Floats value) {
    return (value + 0x1.8p23F) - 0x1.8p23F;
  }

  float scale, zero = 0, bias = 0;
};

/// Quantizes the `values` of `rows` in place, within what `codec`'s readers
/// take. Each value gets the nearest code of its grid as that will be stored.
/// `importance` weights the error in each column, and is guessed if empty.
Error roundRows(const Codec &codec, const Scheme &scheme, int64_t k, Rows &rows,
                RoundingMethod method, ArrayRef<float> importance = {});

} // namespace qfuse

#endif // QFUSE_WEIGHTS_ROUNDING_H
