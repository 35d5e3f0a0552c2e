//===- WeightLayout.h - Where each packed bit lies ------------------------===//
//
// The packer writes weights by this arithmetic and the kernels read them by
// it. From the largest unit to the smallest:
//
//   layer   A "prelude", and then the strips. The prelude has the sides that
//           work on the input, if any: the order in i32, the gains and each row
//           of `down` in f32, all with K padded to 32.
//   strip   Some output channels by all of K: one sequential stream. There are
//           16 on x86, as drawn here, and 8 on AArch64. Its "head" has 16 f32
//           for the bias, the factor and each column of `up`, if any.
//   span    With two levels, the groups that share their outer floats. It
//           starts with those, as a group else would. A group then starts with
//           a byte for each inner integer, or with 4 bits one for both.
//   group   The k that share a scale. It starts with 16 scales and, unless
//           symmetric, 16 offsets of the same float type; or with 16 values for
//           each code of a codebook.
//   block   The k that share an activation scale, at most 128. A group of 269
//           is blocks of 96, 96 and 77.
//   step group
//           8 steps, or what is left of the block.
//   step    4 consecutive k: what one dot product consumes. A block is padded
//           to whole steps, against activations that are zero.
//
// A line is 16 lanes of 4 bytes: lane c belongs to channel c, and its byte j
// to k = 4 * step + j. So a dot product against 4 broadcast activations moves
// every channel on by a step, and nothing is ever summed across lanes.
//
// A code is split into planes of 8, 4, 2 or 1 bits, so that no field straddles
// a byte. A plane's byte holds its field for consecutive steps: the even ones
// in its low nibble and the odd ones in its high nibble, so that one shift and
// mask serves two steps. A step group at 6 bits, planes [4, 2], is 6 lines:
//
//   line     0    1    2    3        4        5
//   steps   0 1  2 3  4 5  6 7    0 2 1 3  4 6 5 7      lowest bits first
//           code bits 0 to 3      code bits 4 and 5
//
// A dense block is simply [k][16 channels] of its float type.
//
// A GPU's layout has the same fields, but FragmentLayout.h's arithmetic.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_QUANT_WEIGHTLAYOUT_H
#define QFUSE_QUANT_WEIGHTLAYOUT_H

#include "qfuse/Quant/Scheme.h"

namespace qfuse {

constexpr int64_t kStepSize = 4;
constexpr int64_t kStepGroupSteps = 8;
constexpr int64_t kStepGroupSize = kStepSize * kStepGroupSteps;
constexpr int64_t kMaxBlockSize = 128;
constexpr int64_t kCacheLineBytes = 64;
/// The output channels of one CPU task. No tile is wider.
constexpr int64_t kPanelChannels = 64;
/// The most rows that a tile reads, even when fewer are left. Buffers of packed
/// rows are padded by this many.
constexpr int64_t kMaxTileRows = 64;

inline int64_t ceilDiv(int64_t value, int64_t unit) {
  return llvm::divideCeilSigned(value, unit);
}
inline int64_t roundUp(int64_t value, int64_t unit) {
  return ceilDiv(value, unit) * unit;
}
inline int64_t stepsIn(int64_t size) { return ceilDiv(size, kStepSize); }
/// What a `qfuse.array` takes in the weights file.
inline int64_t arrayBytes(int64_t size) {
  return roundUp(4 * size, kCacheLineBytes);
}

/// The sizes of one stream that is cut like K: the weights, the activations
/// or a staging buffer.
struct StreamSizes {
  /// The bytes before each group's blocks.
  int64_t headerBytes;
  /// The size of a block, given how many k it holds.
  std::function<int64_t(int64_t)> blockBytes;
};

/// How K is cut into groups, and each group into blocks. The last of each may
/// be short.
struct Blocking {
  int64_t k, group, block;

  int64_t groupBytes(int64_t size, const StreamSizes &stream) const;
  int64_t rowBytes(const StreamSizes &stream) const;

  /// K with every block padded to a multiple of `unit`.
  int64_t paddedK(int64_t unit) const;

  bool operator==(const Blocking &) const = default;
};

/// Bits `shift` to `shift + width` of each byte in a line.
struct Field {
  /// From the start of the block.
  int64_t lineOffset;
  int64_t shift, width;
};

struct WeightLayout {
  Scheme scheme;
  int64_t k = 0;
  /// Widths, from the code's lowest bits up.
  SmallVector<int64_t, 3> planes;
  int64_t block = 0;
  /// Channels per strip.
  int64_t strip = 0;
  bool hasBias = false, fragments = false;

  /// Why no kernel could use this layout, if so.
  std::optional<std::string> findProblem() const;

  Blocking blocking() const { return {k, scheme.groupSize(k), block}; }
  StreamSizes sizes() const;

  int64_t lineBytes() const { return strip * kStepSize; }
  /// The size of one float per channel: a group's scales, its offsets, or one k
  /// of a dense matrix.
  int64_t floatsBytes() const { return strip * bytesOf(scheme.floats); }

  /// The size of a span's outer floats; 0 with one level.
  int64_t outerBytes() const {
    return scheme.levels ? scheme.factorsPerGroup() * floatsBytes() : 0;
  }
  int64_t spanCount() const {
    return scheme.levels ? k / scheme.levels.span : 0;
  }

  /// The prelude's sizes and offsets. It starts with the order.
  int64_t preludeRowBytes() const { return 4 * roundUp(k, kStepGroupSize); }
  int64_t gainsOffset() const { return scheme.sides.order * preludeRowBytes(); }
  int64_t downOffset() const {
    return gainsOffset() + scheme.sides.gains * preludeRowBytes();
  }
  int64_t preludeBytes() const {
    return downOffset() + scheme.sides.rank * preludeRowBytes();
  }

  /// Offsets within a strip's head, which starts with the bias.
  int64_t factorOffset() const { return hasBias * strip * 4; }
  int64_t upOffset() const {
    return factorOffset() + scheme.sides.factor * strip * 4;
  }
  int64_t headBytes() const {
    return upOffset() + scheme.sides.rank * strip * 4;
  }

  int64_t stripBytes() const;
  /// The size of `n` channels, without the prelude and with it.
  int64_t stripsBytes(int64_t n) const {
    return ceilDiv(n, strip) * stripBytes();
  }
  int64_t bytes(int64_t n) const { return preludeBytes() + stripsBytes(n); }

  /// The fields that hold the codes of `step`, in a block of `steps`. Lowest
  /// bits first.
  SmallVector<Field, 3> fields(int64_t step, int64_t steps) const;

  bool operator==(const WeightLayout &) const = default;
};

} // namespace qfuse

#endif // QFUSE_QUANT_WEIGHTLAYOUT_H
