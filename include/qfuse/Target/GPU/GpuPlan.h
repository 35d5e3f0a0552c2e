//===- GpuPlan.h - One tile of a product on a GPU ---------------*- C++ -*-===//
//
// Activations are multiplied by the codes themselves, which even 16-bit floats
// hold exactly. Scales never meet a 16-bit float: each block adds to its f32
// total
//
//     scale * sum((code - centre) * x)  +  offset * sum(x)
//
// The centre is the zero point where there is one, which leaves no second term.
// With a bias it is the middle code, and offset = bias + centre * scale.
//
// A small float is multiplied as the float that it equals. For mma.sync, a
// weight that is not of the activations' type is exactly the sum of two or
// three bf16 "terms", and f16 activations are rounded to bf16 to meet them.
// Only a fixed table, such as NF4's, meets f16 as two f16 terms, which is much
// faster and keeps all but the last of an f32's 24 bits.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TARGET_GPU_GPUPLAN_H
#define QFUSE_TARGET_GPU_GPUPLAN_H

#include "qfuse/Target/GPU/Gpu.h"

namespace qfuse {

/// What one cp.async copies, and one row of an ldmatrix.
constexpr int64_t kPieceBytes = 16;
/// The 16-bit activations in a piece.
constexpr int64_t kPieceSize = kPieceBytes / 2;
/// The lanes that share a channel, and the k of a step group that each has.
constexpr int64_t kChannelLanes = 4,
                  kLaneSize = kFragmentStepGroupSize / kChannelLanes;
/// `wgmma` finds the swizzled pieces of eight rows by their addresses' bits.
constexpr int64_t kSwizzleBytes = 1024;
/// The most shared memory that the sums of a prologue may take.
constexpr int64_t kPrologueBytes = 2 << 10;

/// Whether every group starts on a whole piece of its row of activations.
bool alignsInput(const WeightLayout &layout);

/// A row of activations in a GPU's memory: K floats with no padding, and then
/// the terms of down * x in f32.
struct PackedRow {
  PackedRow(int64_t k, Activations activations, int64_t rank);

  FloatKind floats;
  int64_t termsOffset, bytes;
};

/// A workgroup that prepares a row adds up so many terms of down * x.
constexpr int64_t kPreparedTerms = 8;
/// The columns of a launch that prepares rows: one for each such workgroup.
inline int64_t countPreparers(const Sides &sides) {
  return std::max<int64_t>(1, ceilDiv(sides.rank, kPreparedTerms));
}

struct GpuPlan {
  GpuPlan(WeightLayout layout, Activations activations, WarpTile tile);

  /// Whether the tile's method can take these weights, and gains from them.
  bool suitsMethod() const;
  /// Cuts the tile down until it fits the registers and `sharedBytes`, and K
  /// has work for every warp.
  void fit(int64_t sharedBytes);
  bool overflows(int64_t sharedBytes) const;

  WeightLayout layout;
  FragmentLayout fragments;
  WarpTile tile;
  PackedRow input;
  /// The type of both operands of mma.sync.
  FloatKind operands;

  /// Whether a table's values are two f16 terms.
  bool splitsTable() const {
    const Table &table = layout.scheme.table;
    return table.isList() && table.kind != Table::Bytes &&
           operands == FloatKind::F16;
  }
  bool isStaged() const { return tile.stages != 0; }
  bool hasOffsetTerm() const {
    return layout.scheme.offset == OffsetKind::Bias;
  }
  /// In a launch that has other weights too, the method may not suit these.
  bool usesBytes() const {
    return tile.method == Method::Bytes && suitsMethod();
  }
  int64_t blocksPerStepGroup() const {
    return kFragmentStepGroupSize / layout.block;
  }
  int64_t rowTiles() const { return ceilDiv(tile.rows, kMmaRows); }

  /// The strips of a whole workgroup.
  int64_t strips() const { return tile.strips * (isStaged() ? tile.warps : 1); }
  int64_t channels() const { return strips() * kMmaChannels; }
  /// The step groups that the workgroup takes in one trip of its loop.
  int64_t stride() const { return tile.unroll * (isStaged() ? 1 : tile.warps); }

  /// For `floats` and `bytes`: the step groups whose activations are in shared
  /// memory at once. Each has a "record" for each row and lane of a channel.
  int64_t spanStepGroups() const;
  /// Records of this size put a channel's lanes into different banks.
  int64_t recordBytes() const { return 80; }
  int64_t stepGroupRecordsBytes() const {
    return tile.rows * kChannelLanes * recordBytes();
  }

  /// For `mma`: one step group of the tile's rows, in shared memory.
  int64_t activationBytes() const {
    return tile.rows * kFragmentStepGroupSize * 2;
  }
  /// The shared memory of one stage, or without stages of one warp.
  int64_t bufferBytes() const;

  /// At the end each total lies in shared memory, in so many parts.
  int64_t parts() const;
  /// The floats from one row of those to the next. The extra ones put the rows
  /// into different banks.
  int64_t totalsPitch() const { return channels() + (tile.usesMma() ? 4 : 0); }
  int64_t totalsBytes() const {
    return 4 * parts() * tile.rows * totalsPitch();
  }

private:
  bool fitsRegisters() const;
  int64_t leastSharedBytes() const;
};

} // namespace qfuse

#endif // QFUSE_TARGET_GPU_GPUPLAN_H
