//===- GpuPlan.h - One launch of a GPU kernel -----------------------------===//
//
// The tensor cores multiply activations by integers, which 16-bit floats hold
// exactly. Scales never meet a 16-bit float: each block adds to its f32 total
//
//     scale * sum((code - centre) * x)  +  offset * sum(x)
//
// The centre is the zero point where there is one, which leaves no second term.
// With a bias it is the middle code, and offset = bias + centre * scale.
//
// A small float is multiplied as the 16-bit one that it equals. The values of
// any other table are treated as dense f32 weights are.
//
// A dense weight of the activations' type is multiplied as it is. Any other is
// exactly the sum of one to three bf16 "terms", and f16 activations are rounded
// to bf16 to meet them.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TARGET_CUDA_GPUPLAN_H
#define QFUSE_TARGET_CUDA_GPUPLAN_H

#include "qfuse/Target/CUDA/Cuda.h"

namespace qfuse {

/// What one cp.async copies, and one row of an ldmatrix.
constexpr int64_t kPieceBytes = 16;
/// The 16-bit activations in a piece.
constexpr int64_t kPieceSize = kPieceBytes / 2;

/// Whether every group starts on a whole piece of its row of activations.
bool alignsInput(const WeightLayout &layout);

/// The tile of the function that prepares a kernel's input. A workgroup takes
/// one row, and each of its warps one term of down * x.
constexpr WarpTile kPreparationTile = {.rows = 1, .warps = 8};
inline std::string getPreparationName(StringRef kernel) {
  return (kernel + "_prepare").str();
}

struct GpuPlan {
  GpuPlan(WeightLayout layout, Activations activations, WarpTile tile);

  /// Cuts the tile down until it fits the registers and `sharedBytes`, and K
  /// has work for every warp.
  void fit(int64_t sharedBytes);

  WeightLayout layout;
  FragmentLayout fragments;
  WarpTile tile;
  /// The types of the activations in memory, and of both operands of mma.sync.
  FloatKind input, operands;

  bool isStaged() const { return tile.stages != 0; }
  bool hasOffsetTerm() const {
    return layout.scheme.offset == OffsetKind::Bias;
  }
  int64_t blocksPerStepGroup() const {
    return kFragmentStepGroupSize / layout.block;
  }
  int64_t rowTiles() const { return ceilDiv(tile.rows, kMmaRows); }

  int64_t threads() const { return tile.warps * kWarpLanes; }
  /// The strips of a whole workgroup.
  int64_t strips() const { return tile.strips * (isStaged() ? tile.warps : 1); }
  int64_t channels() const { return strips() * kMmaChannels; }

  /// One step group of the tile's rows, in shared memory.
  int64_t activationBytes() const {
    return tile.rows * kFragmentStepGroupSize * 2;
  }
  /// The shared memory of one stage. Without stages, that of one warp, which
  /// holds its activations and later its totals.
  int64_t bufferBytes() const;
  int64_t sharedBytes() const;

  /// The k that are prepared at once, as f32 in shared memory.
  int64_t spanSize() const { return std::min(layout.k, kMaxRotation); }
  /// The size of one prepared row. All the rows come first, laid out as the
  /// input is, and then each row's terms of down * x in f32.
  int64_t preparedRowBytes() const { return roundUp(2 * layout.k, 4); }

private:
  bool fitsRegisters() const;
};

} // namespace qfuse

#endif // QFUSE_TARGET_CUDA_GPUPLAN_H
