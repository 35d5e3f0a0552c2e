//===- Scheme.h - What a quantized matrix means ---------------------------===//
//
// The dialect's vocabulary as plain values, for code that handles no IR.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_IR_SCHEME_H
#define QFUSE_DIALECT_IR_SCHEME_H

#include "mlir/IR/BuiltinAttributes.h"
#include "qfuse/Support/Floats.h"

#include <functional>

#include "qfuse/Dialect/IR/Enums.h.inc"

namespace qfuse {

/// Whether they are a GPU's.
inline bool isHalf(Activations activations) {
  return activations == Activations::F16 || activations == Activations::BF16;
}

/// The group size that stands for a whole row.
constexpr int64_t kPerChannel = -1;

/// How a matrix W of N rows and K columns is held. With g = k / group:
///
///     W[n, k] = (code[n, k] - zero[n, g]) * scale[n, g] + bias[n, g]
///
/// Outside the IR's types a code is always unsigned: a symmetric scheme has
/// the zero 2^(bits - 1). The last group may be short.
struct Scheme {
  /// 0 for a dense matrix.
  int64_t bits = 0;
  int64_t group = kPerChannel;
  OffsetKind offset = OffsetKind::None;
  /// The type of the scales and biases, or of a dense matrix's values.
  FloatKind floats = FloatKind::F32;

  bool isDense() const { return bits == 0; }
  int64_t symmetricZero() const { return int64_t(1) << (bits - 1); }

  /// The size of a full group in a row of `k`.
  int64_t groupSize(int64_t k) const {
    return group == kPerChannel ? k : std::min(group, k);
  }
  int64_t groupCount(int64_t k) const {
    return llvm::divideCeilSigned(k, groupSize(k));
  }

  /// Codes, scales and offsets, packed with no padding.
  int64_t bytes(int64_t n, int64_t k) const;

  /// "4 bits, group 64, bias, f16" or "dense bf16".
  std::string str() const;

  bool operator==(const Scheme &) const = default;
};

/// One way to read a layer's stored tensors. Packed shapes can allow several:
/// 4 bits in groups of 64 look like 8 bits in groups of 32.
struct Reading {
  /// Its group is 0 if the shapes fix only how many groups there are.
  Scheme scheme;
  int64_t k = 0;
  int64_t groups = 1;
  /// Of the codes, scales and offsets.
  int64_t bytes = 0;
  /// Set if the scheme is symmetric only because this tensor is absent.
  std::string lacks = {};

  bool operator==(const Reading &) const = default;
};

/// A few consecutive rows of a matrix, unpacked: what a format's reader gives
/// and the packer takes. All arrays are row-major.
struct Rows {
  int64_t count = 0;
  /// [count, K], one unsigned code per byte; empty if dense.
  std::vector<uint8_t> codes;
  /// [count, groups]. `offsets` holds the zeros or the biases, if any.
  std::vector<float> scales, offsets;
  /// [count, K] if dense.
  std::vector<float> values;
  /// [count], if the layer adds a bias to its output.
  std::vector<float> bias;
};

} // namespace qfuse

#endif // QFUSE_DIALECT_IR_SCHEME_H
