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

/// A config; and a safetensors header, a shard index or a weights directory.
constexpr int64_t kMaxConfigBytes = 50'000'000, kMaxJsonBytes = 100'000'000;
constexpr int64_t kMaxJsonDepth = 64;

/// The tensors of one checkpoint, and a tensor's axes.
constexpr int64_t kMaxTensors = 1 << 21, kMaxAxes = 32;

/// The name of a tensor or a layer.
constexpr int64_t kMaxNameBytes = 1024;

/// The steps of regular expressions: in one search, and in one pass over all
/// rules and names.
constexpr int64_t kMaxSearchSteps = 1 << 20, kMaxMatchingSteps = 1 << 29;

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

/// WebAssembly addresses 4 GiB, and the rest is for a context and a workspace.
constexpr int64_t kMaxWasmWeightsBytes = 3'000'000'000;

} // namespace qfuse

#endif // QFUSE_SUPPORT_LIMITS_H
