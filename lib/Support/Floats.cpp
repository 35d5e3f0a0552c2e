//===- Floats.cpp - The float types that checkpoints store ----------------===//
//
// APFloat does the same a hundred times slower, and a dense head alone can
// hold a billion values.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Support/Floats.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"

#include <bit>
#include <cmath>

using namespace qfuse;
namespace endian = llvm::support::endian;

/// The distance between the exponent biases of f32 and f16, in place.
static constexpr uint32_t kRebias = (127 - 15) << 23;

static float decodeHalf(uint32_t half) {
  uint32_t sign = (half & 0x8000) << 16, rest = half & 0x7fff;
  if (rest < 0x0400)
    return std::copysign(float(rest) * 0x1p-24F, std::bit_cast<float>(sign));
  uint32_t rebias = rest < 0x7c00 ? kRebias : 2 * kRebias;
  return std::bit_cast<float>(sign | ((rest << 13) + rebias));
}

static uint16_t encodeHalf(float value) {
  uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  float magnitude = std::fabs(value);
  if (magnitude < 0x1p-14F)
    return sign | uint32_t(magnitude * 0x1p24F);
  if (magnitude < 0x1p16F)
    return sign | (std::bit_cast<uint32_t>(magnitude) - kRebias) >> 13;
  return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
}

static float decodeByte(FloatKind kind, int byte) {
  return kind == FloatKind::E8M0 ? std::ldexp(1.0F, byte - 127)
                                 : decodeHalf(byte << 7) * 256;
}

static uint8_t encodeByte(FloatKind kind, float value) {
  constexpr int kLargestE4M3 = 0x7e;
  value = std::fabs(value);
  return kind == FloatKind::E8M0
             ? std::bit_cast<uint32_t>(value) >> 23
             : std::min(encodeHalf(value / 256) >> 7, kLargestE4M3);
}

StringRef qfuse::nameOf(FloatKind kind) {
  static constexpr StringLiteral kNames[] = {"f16", "bf16", "f32", "e8m0",
                                             "e4m3"};
  return kNames[unsigned(kind)];
}

std::optional<FloatKind> qfuse::parseFloatKind(StringRef name) {
  return llvm::StringSwitch<std::optional<FloatKind>>(name)
      .CasesLower({"f16", "float16"}, FloatKind::F16)
      .CasesLower({"bf16", "bfloat16"}, FloatKind::BF16)
      .CasesLower({"f32", "float32"}, FloatKind::F32)
      .Default(std::nullopt);
}

void qfuse::decodeFloats(FloatKind kind, const uint8_t *bytes,
                         MutableArrayRef<float> values) {
  for (float &value : values) {
    if (kind == FloatKind::F16)
      value = decodeHalf(endian::read16le(bytes));
    else if (kind == FloatKind::BF16)
      value = std::bit_cast<float>(uint32_t(endian::read16le(bytes)) << 16);
    else if (kind == FloatKind::F32)
      value = std::bit_cast<float>(endian::read32le(bytes));
    else
      value = decodeByte(kind, *bytes);
    bytes += bytesOf(kind);
  }
}

void qfuse::encodeFloats(FloatKind kind, ArrayRef<float> values,
                         uint8_t *bytes) {
  for (float value : values) {
    if (kind == FloatKind::F16)
      endian::write16le(bytes, encodeHalf(value));
    else if (kind == FloatKind::BF16)
      endian::write16le(bytes, std::bit_cast<uint32_t>(value) >> 16);
    else if (kind == FloatKind::F32)
      endian::write32le(bytes, std::bit_cast<uint32_t>(value));
    else
      *bytes = encodeByte(kind, value);
    bytes += bytesOf(kind);
  }
}

float qfuse::truncateTo(FloatKind kind, float value) {
  uint8_t bytes[4];
  encodeFloats(kind, value, bytes);
  decodeFloats(kind, bytes, value);
  return value;
}

float qfuse::roundTo(FloatKind kind, float value) {
  if (kind == FloatKind::F32 || std::isnan(value))
    return value;
  bool isHalf = kind == FloatKind::F16;
  if (isHalf && std::fabs(value) < 0x1p-14F)
    return std::nearbyint(value * 0x1p24F) * 0x1p-24F;
  auto bits = std::bit_cast<uint32_t>(value);
  uint32_t unit = 1U << (23 - mantissaBitsOf(kind));
  bits += unit / 2 - ((bits & unit) == 0);
  value = std::bit_cast<float>(bits & -unit);
  return isHalf && std::fabs(value) >= 0x1p16F ? value * INFINITY : value;
}
