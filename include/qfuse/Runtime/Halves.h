//===- Halves.h - Rounding to 16-bit floats -------------------------------===//
//
// To nearest, with ties to even. A cast would call the compiler's library.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_HALVES_H
#define QFUSE_RUNTIME_HALVES_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

namespace qfuse::runtime {

inline uint16_t roundToBf16(float value) {
  auto bits = __builtin_bit_cast(uint32_t, value);
  if (__builtin_isnan(value))
    return 0x7fff;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline uint16_t roundToF16(float value) {
  uint32_t sign = __builtin_bit_cast(uint32_t, value) >> 16 & 0x8000;
  float size = __builtin_fabsf(value);
  auto bits = __builtin_bit_cast(uint32_t, size);
  if (!(size < 0x1p16F))
    return __builtin_isnan(value) ? 0x7fff : sign | 0x7c00;
  // In a sum with 0.5, the last bit is worth the smallest subnormal.
  if (size < 0x1p-14F)
    return sign | (__builtin_bit_cast(uint32_t, size + 0.5F) & 0x7ff);
  constexpr uint32_t kRebias = (127 - 15) << 23;
  return sign | (bits - kRebias + 0xfff + (bits >> 13 & 1)) >> 13;
}

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_HALVES_H
