//===- Limits.h - Bounds on what input may ask for ------------------------===//
//
// Each is far above real use, and low enough that products of two of them fit
// in 64 bits.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_SUPPORT_LIMITS_H
#define QFUSE_SUPPORT_LIMITS_H

#include <cstdint>

namespace qfuse {

/// A JSON file or a safetensors header.
constexpr int64_t kMaxJsonBytes = 100'000'000;
constexpr int64_t kMaxJsonDepth = 64;

/// N, K or a group size.
constexpr int64_t kMaxDimension = 1 << 24;

/// The layers of one model, every expert counted.
constexpr int64_t kMaxLayers = 1 << 20;

/// The widest code that a kernel reads, and that a checkpoint may hold.
constexpr int64_t kMaxBits = 8, kMaxStoredBits = 32;

/// Of a low-rank term, and of a rotation's blocks.
constexpr int64_t kMaxRank = 4096, kMaxRotation = 8192;
/// Of a causal convolution, whose kernel keeps them in registers.
constexpr int64_t kMaxTaps = 16;

} // namespace qfuse

#endif // QFUSE_SUPPORT_LIMITS_H
