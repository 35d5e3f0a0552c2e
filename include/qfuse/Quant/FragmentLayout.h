//===- FragmentLayout.h - Where a GPU finds each bit ----------------------===//
//
// Weights are the 16 x 16 operand of mma.sync, and lie so that each lane of a
// warp loads just the codes that it multiplies.
//
//   strip   16 channels by all of K: a head as in WeightLayout.h, then any
//           outer floats, then each group's scales and offsets, then the step
//           groups. Strips follow the same prelude, too.
//   block   The k that are rescaled together: 16, 32 or 64. A group is padded
//           to whole blocks, against activations that are zero.
//   step group
//           64 of those padded k, and so 4 steps of one mma.sync each.
//
// In a step, lane 4g + t holds four "pairs" of codes, one per register:
//
//   pair      0        1         2          3
//   channel   2g       2g + 1    2g         2g + 1
//   k         2t, +1   2t, +1    2t + 8, +9 2t + 8, +9
//
// So a step group is 16 pairs per lane. A plane of w bits holds them in w
// words, 16 / w pairs to a word: the first codes from bit 0 up, the second from
// bit 16. One shift and mask then puts a pair into the mantissas of two 16-bit
// floats.
//
// A dense weight's bits are its codes, in planes of 16.
//
// The words of all planes are cut into "loads" of 4, 2 or 1, and each load lies
// lane by lane, so that a warp reads consecutive bytes.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_QUANT_FRAGMENTLAYOUT_H
#define QFUSE_QUANT_FRAGMENTLAYOUT_H

#include "qfuse/Quant/WeightLayout.h"

namespace qfuse {

constexpr int64_t kWarpLanes = 32;
/// The shape of mma.sync.
constexpr int64_t kMmaChannels = 16, kMmaRows = 8, kMmaDepth = 16;
constexpr int64_t kFragmentStepGroupSize = 64, kPairsPerStep = 4;
constexpr int64_t kFragmentSteps = kFragmentStepGroupSize / kMmaDepth;

struct FragmentLayout {
  explicit FragmentLayout(const WeightLayout &layout);

  /// `count` words from `first` on. Lane l's are at `offset + 4 * count * l`.
  struct Load {
    int64_t first, count, offset;
  };
  /// Bits `shift` to `shift + width` of both halves of a word.
  struct Field {
    int64_t word, shift, width;
  };

  /// Lowest code bits first.
  SmallVector<Field, 3> fields(int64_t pair) const;
  /// A lane's word, in bytes from the start of its step group.
  int64_t locateWord(int64_t word, int64_t lane) const;
  /// The k that a padded one stands for, if any.
  std::optional<int64_t> findK(int64_t padded) const;

  int64_t stepGroupBytes() const { return 4 * words * kWarpLanes; }
  int64_t stripBytes() const {
    return stepGroupsOffset + stepGroups * stepGroupBytes();
  }

  Blocking cut;
  SmallVector<int64_t, 3> planes;
  /// The words that one lane loads for one step group.
  int64_t words;
  SmallVector<Load> loads;
  int64_t paddedGroup, stepGroups;
  /// The size of one group's scales and offsets. Groups of padding have them
  /// too.
  int64_t factorsBytes;
  /// From the start of a strip.
  int64_t factorsOffset, stepGroupsOffset;
};

} // namespace qfuse

#endif // QFUSE_QUANT_FRAGMENTLAYOUT_H
