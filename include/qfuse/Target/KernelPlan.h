//===- KernelPlan.h - One kernel on one instruction set -------------------===//
//
// With activations x = d * a (d is 1 for f32), a block adds to its output
//
//     scale * d * sum((code - centre) * a)  +  offset * d * sum(a)
//
// where offset = bias + centre * scale, or (centre - zero) * scale. The centre
// is ours to choose, and the second term vanishes where it equals the zero of
// a symmetric scheme.
//
// Floats subtract the centre from each code, which keeps the two terms from
// cancelling. Integer instructions need unsigned codes, so their sums begin at
// a "start" of -centre * sum(a), which is packed with the activations.
//
// 16-bit sums are widened after each "run" of steps. They wrap on the way, but
// end on the exact centred sum, which fits for twice as many steps as the
// plain one. Codes over 6 bits would overflow within a few steps, and 8 bits
// within the instruction, so they are multiplied as two "slices".
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TARGET_KERNELPLAN_H
#define QFUSE_TARGET_KERNELPLAN_H

#include "qfuse/Target/Target.h"

namespace qfuse {

struct KernelPlan {
  KernelPlan(WeightLayout layout, Activations activations,
             const InstructionSet &isa);

  struct Slice {
    int64_t lowBit, width;
  };

  WeightLayout layout;
  const InstructionSet &isa;
  bool isInteger;

  /// Empty if dense.
  SmallVector<Slice, 2> slices;
  /// What starts subtract from each slice; 0 if there are no starts.
  int64_t sliceCentre = 0;
  int64_t centre = 0;
  int64_t runSteps = kMaxBlockSize / kStepSize;

  bool hasOffsetTerm() const;
  int64_t vectorBytes() const { return 4 * isa.lanes; }
  int64_t vectorsPerStrip() const { return layout.strip / isa.lanes; }

  /// The weight vectors that one step multiplies per vector of channels: one
  /// for each slice of integers, or for each k of floats.
  int64_t partsPerStep() const {
    return isInteger ? int64_t(slices.size()) : kStepSize;
  }

  ArrayRef<Tile> tiles() const {
    return isInteger ? isa.int8Tiles : isa.f32Tiles;
  }

  /// One block of one packed row: the values, then 4 bytes for each start, for
  /// d, and for d * sum(a). Rows follow each other, each with all its blocks.
  struct Record {
    int64_t starts, scale, sum, bytes;
  };
  Record record(int64_t blockSize) const;
  StreamSizes activationSizes() const;
  int64_t packedRowBytes() const;

  /// One staged block of `strips`: a vector of scales and of offsets per
  /// vector of channels, then the weight vectors by step, part and channel.
  int64_t stagedHeaderBytes(int64_t strips) const;
  int64_t stagedStepBytes(int64_t strips) const;
  StreamSizes stagedSizes(int64_t strips) const;
  int64_t stagedBytes(int64_t strips) const;
};

} // namespace qfuse

#endif // QFUSE_TARGET_KERNELPLAN_H
