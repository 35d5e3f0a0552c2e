//===- Floats.h - The float types that checkpoints store ------------------===//

#ifndef QFUSE_SUPPORT_FLOATS_H
#define QFUSE_SUPPORT_FLOATS_H

#include "qfuse/Support/Error.h"

#include <cstdint>
#include <optional>

namespace qfuse {

/// The last two are only for scales, and have no sign.
enum class FloatKind : uint8_t { F16, BF16, F32, E8M0, E4M3 };

inline int64_t bytesOf(FloatKind kind) {
  return kind == FloatKind::F32 ? 4 : kind < FloatKind::F32 ? 2 : 1;
}

/// Of f16 or bf16.
inline int64_t mantissaBitsOf(FloatKind kind) {
  return kind == FloatKind::F16 ? 10 : 7;
}

/// "f16", "bf16", "f32", "e8m0" or "e4m3".
StringRef nameOf(FloatKind kind);

/// Accepts the first three in either case, and torch's ("bfloat16").
std::optional<FloatKind> parseFloatKind(StringRef name);

/// Widens little-endian values. Exact, subnormals included.
void decodeFloats(FloatKind kind, const uint8_t *bytes,
                  MutableArrayRef<float> values);

/// Narrows toward zero, so it is exact for whatever decodeFloats produced.
void encodeFloats(FloatKind kind, ArrayRef<float> values, uint8_t *bytes);

/// `value` as encodeFloats would store it.
float truncateTo(FloatKind kind, float value);

/// The nearest f16, bf16 or f32, and of two the even one. It may be infinite.
float roundTo(FloatKind kind, float value);

} // namespace qfuse

#endif // QFUSE_SUPPORT_FLOATS_H
