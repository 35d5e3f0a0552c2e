//===- Scheme.h - What a quantized matrix means ---------------------------===//
//
// The dialect's vocabulary as plain values, for code that handles no IR.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_QUANT_SCHEME_H
#define QFUSE_QUANT_SCHEME_H

#include "qfuse/Quant/Table.h"
#include "qfuse/Support/Limits.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <functional>

#include "qfuse/Quant/Enums.h.inc"

namespace qfuse {

/// Whether the activations are 16-bit floats.
inline bool isHalf(Activations activations) {
  return activations == Activations::F16 || activations == Activations::BF16;
}

/// The group size that stands for a whole row.
constexpr int64_t kPerChannel = -1;

/// What some formats put around the product; `#qfuse.sides` defines them.
struct Sides {
  bool factor = false, order = false, gains = false;
  int64_t rotation = 0, rank = 0;

  /// Whether the input needs work of this layer's own, before it is packed.
  bool preparesInput() const { return order || gains || rotation || rank; }

  /// A rotation is the Kronecker power of a matrix of this size.
  int64_t radix() const { return llvm::Log2_64(rotation) % 2 ? 2 : 4; }
  bool isNegative(int64_t row, int64_t column) const {
    return radix() == 2 ? row + column == 2 : row + column == 3;
  }

  /// Such as "order" and "rank 32".
  SmallVector<std::string> describe() const;

  bool operator==(const Sides &) const = default;
};

/// With two levels, a group's scale is the product of a small "inner" integer
/// and an "outer" float, which the groups of a "span" share. So is its bias.
struct Levels {
  /// The k of a span; 0 if there is one level.
  int64_t span = 0;
  /// Of an inner integer: 8 with a sign, or for a scheme with biases 4 without.
  int64_t bits = 0;

  explicit operator bool() const { return span != 0; }
  bool operator==(const Levels &) const = default;
};

/// How a matrix of N rows and K columns is held. With g = k / group:
///
///     Q[n, k] = (T[code[n, k]] - zero[n, g]) * scale[n, g] + bias[n, g]
///
/// Without sides that is the weight. Outside the IR's types a code is always
/// unsigned: symmetric integers have the zero 2^(bits - 1). The last group may
/// be short.
struct Scheme {
  /// 0 for a dense matrix.
  int64_t bits = 0;
  int64_t group = kPerChannel;
  OffsetKind offset = OffsetKind::None;
  /// The type of the (outer) scales and biases, or of a dense matrix's values.
  FloatKind floats = FloatKind::F32;
  Table table = {};
  Sides sides = {};
  Levels levels = {};

  bool isDense() const { return bits == 0; }
  bool isDenseBF16() const { return isDense() && floats == FloatKind::BF16; }
  /// Whether the codes are too wide for any kernel to read.
  bool isWide() const { return bits > kMaxBits; }
  int64_t symmetricZero() const {
    return table.isInteger() ? int64_t(1) << (bits - 1) : 0;
  }
  int64_t scalesPerGroup() const {
    return table.kind == Table::Codebook ? 1 << bits : 1;
  }
  /// A scale, and a zero or a bias if there is one.
  int64_t factorsPerGroup() const {
    return scalesPerGroup() + (offset != OffsetKind::None);
  }
  /// Whether integer dot products can take its values without rounding them.
  bool fitsInt8() const {
    return !isDense() && (table.isInteger() ||
                          (offset == OffsetKind::None && table.findUnit()));
  }

  /// Whether they can take its values as shorts instead, which round them by
  /// at most 2^-14 of the largest in their group.
  bool fitsShorts() const {
    return offset == OffsetKind::None &&
           (table.isList() || (table.kind == Table::Codebook && bits <= 4) ||
            (table.hasSign && bits == 8));
  }

  /// Whether bf16 holds each value exactly, before it is scaled.
  bool fitsBF16() const {
    return isDense() ? isDenseBF16() : table.kind == Table::Floats;
  }

  /// Whether `qfuse.components` can express the whole scheme.
  bool hasComponents() const {
    return !isDense() && !isWide() && scalesPerGroup() == 1 &&
           sides == Sides() && !levels;
  }

  /// Why the scheme is invalid for rows of `k`, if it is.
  std::optional<std::string> findProblem(int64_t k) const;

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
  /// The stored size of the codes, scales and offsets.
  int64_t bytes = 0;
  /// Set if the scheme is symmetric only because this tensor is absent.
  std::string lacks = {};
  /// Set if the scheme has no order only because this tensor is absent.
  std::string lacksOrder = {};
  /// Whether the codes may be of any table, which only a config can tell.
  bool isOpen = false;

  bool operator==(const Reading &) const = default;
};

/// A few consecutive rows of a matrix, unpacked: what a format's reader gives
/// and the packer takes. All arrays are row-major.
struct Rows {
  /// These two keep only the codes, the scales and the offsets.
  void appendCodes(const Rows &more);
  Rows sliceCodes(int64_t first, int64_t size) const;

  int64_t count = 0;
  /// [count, K], one unsigned code per byte; empty if dense.
  std::vector<uint8_t> codes;
  /// [count, groups]. `offsets` holds the zeros or the biases, if any, and a
  /// codebook's `scales` all the values of each group.
  std::vector<float> scales, offsets;
  /// [count, K] if dense; for wide codes, T[code] less a symmetric zero.
  std::vector<float> values;
  /// [count], if the layer adds a bias to its output.
  std::vector<float> bias;

  /// The sides that the scheme has: [count] and [count, rank]; and for the
  /// whole matrix, [K], [K] and [rank, K].
  std::vector<float> factors, up;
  std::vector<int32_t> order;
  std::vector<float> gains, down;

  /// [count, spans] with two levels, where `scales` and `offsets` are inner.
  std::vector<float> outerScales, outerOffsets;
};

} // namespace qfuse

#endif // QFUSE_QUANT_SCHEME_H
