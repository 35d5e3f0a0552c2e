//===- KernelPlan.h - One loop nest on one instruction set ----------------===//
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
// cancelling. So do signed instructions, where it is free or the codes would
// not fit a signed byte. Those that need unsigned codes begin their sums at a
// "start" of -centre * sum(a), which is packed with the activations.
//
// 16-bit sums are widened after each "run" of steps. With starts they wrap on
// the way, but end on the exact centred sum, which fits for twice as many steps
// as the plain one. Unsigned codes over 6 bits would overflow within a few
// steps, and 8 bits within the instruction, so they are multiplied as "shorts":
// both operands have 16 bits, and a step is two products of pairs, the first of
// its k 0 and 2 and the second of 1 and 3.
//
// One large input would coarsen all the others of its block. So a row's few
// "outliers" count as 0 in their blocks, and are multiplied apart, in f32.
//
// A table whose values are bytes times a unit, such as E2M1 in halves, is
// multiplied as the symmetric integers that it stands for. Others take shorts
// or floats.
//
// A matrix instruction takes two steps of two rows and two channels. It reads
// the same weights as the others, by zipping two steps' registers into two
// "halves", and reads activations whose rows are packed in pairs:
//
//     step 0   c0 c1 c2 c3        half 0   c0 c0' c1 c1'
//     step 1   c0'c1'c2'c3'       half 1   c2 c2' c3 c3'
//                                 values   r0 r0' r1 r1'
//
// AMX multiplies 16 rows by a strip, a cache line of each row at a time. It
// reads staged lines as they are. A record's values straddle cache lines, so
// each packed row ends in an "AMX copy": every block's values, padded with
// zeros to one size, and then every block's d and d * sum(a).
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TARGET_KERNELPLAN_H
#define QFUSE_TARGET_KERNELPLAN_H

#include "qfuse/Target/Target.h"

namespace qfuse {

/// Where rows are packed in pairs, the two rows alternate every this many
/// bytes.
constexpr int64_t kInterleaveBytes = 2 * kStepSize;

/// The search for outliers takes the largest of every kOutlierSpan inputs, and
/// lists each outlier in kOutlierBytes.
constexpr int64_t kOutlierSpan = 32, kOutlierBytes = 8;

/// The rows of an AMX register, and the size of a block's two factors in the
/// AMX copy.
constexpr int64_t kAmxRows = 16, kAmxFactorsBytes = 8;

struct KernelPlan {
  /// The tile may be left out to plan packing, which does not depend on it.
  KernelPlan(WeightLayout layout, Activations activations,
             const InstructionSet &isa, const Tile &tile = {.rows = 1});

  /// How a kernel of floats or shorts gets from codes to values: as integers,
  /// through a table in registers, by moving a float's fields, or from a
  /// codebook.
  enum Decoding : uint8_t { Convert, Permute, Carry, Gather };
  static constexpr int64_t kPermutedValues = 16;

  WeightLayout layout;
  const InstructionSet &isa;
  Tile tile;
  Activations activations;
  bool isInteger, usesShorts = false;

  Decoding decoding = Convert;
  /// The width of the integers that are multiplied, and their symmetric zero.
  int64_t bits, zero = 0;
  /// The value of 1 in the operands. The scales are multiplied by it.
  double unit = 1;
  int64_t centre = 0;
  /// Whether starts subtract the centre, and not each code.
  bool hasStarts = false;
  int64_t runSteps = kMaxBlockSize / kStepSize;

  bool hasOffsetTerm() const;
  int64_t sumBits() const { return usesShorts ? 32 : isa.dot.sumBits(); }
  /// The size of one packed activation.
  int64_t valueBytes() const {
    return usesShorts || usesPairDot() ? 2 : isInteger ? 1 : 4;
  }
  int64_t vectorBytes() const { return 4 * isa.lanes; }
  int64_t vectorsPerStrip() const { return layout.strip / isa.lanes; }

  /// 2 if rows are packed in pairs, else 1.
  int64_t rowsPerStream() const {
    return valueBytes() == 1 && !isa.dot.matrixIntrinsic.empty() ? 2 : 1;
  }
  bool usesMatrixDot() const {
    return rowsPerStream() == 2 && tile.rows % 2 == 0;
  }
  bool usesPairDot() const {
    return activations == Activations::BF16 && layout.scheme.isDense() &&
           !isa.hasAmx;
  }
  bool hasAmxCopy() const {
    return isa.hasAmx && activations != Activations::F32 && !usesShorts;
  }
  bool usesAmx() const {
    return hasAmxCopy() && tile.staging == Staging::Panel &&
           (tile.rows | tile.tail) % kAmxRows == 0;
  }
  /// Whether each lane of the weights holds bf16 for two k.
  bool multipliesPairs() const {
    return usesPairDot() || (usesAmx() && !isInteger);
  }
  /// The steps that one instruction multiplies, and also the rows.
  int64_t span() const { return usesMatrixDot() ? 2 : 1; }

  /// The weight vectors that one span of steps multiplies per vector of
  /// channels: one for each half of bytes, or for each lane that a step's wider
  /// values fill.
  int64_t parts() const {
    if (usesShorts || multipliesPairs())
      return kStepSize / 2;
    return isInteger ? span() : kStepSize;
  }

  /// The bytes of a packed row that are loaded at once, for instructions to
  /// pick lanes from; 4 if each lane is loaded and broadcast by itself.
  int64_t valueLoadBytes() const;

  /// One block of one packed row: the values, then 4 bytes for each start, for
  /// d, and for d * sum(a). Rows follow each other, each with all its blocks.
  struct Record {
    int64_t starts, scale, sum, bytes;
  };
  Record record(int64_t blockSize) const;
  /// From a block's record for row 0 to a byte of its record for `row`.
  int64_t locateInRecord(int64_t row, int64_t byte) const;
  /// The sizes of one packed row, or of one pair of rows.
  StreamSizes activationSizes() const;
  /// Behind a stream's records, each of its rows has a "side buffer". If the
  /// sides work on the input, it starts with the prepared row and down * x.
  /// Then come the outliers: one entry for their number, and then each one's k
  /// and value.
  int64_t sideBufferBytes() const;
  int64_t outliersOffset() const;
  /// The most outliers that a row lists; 0 if rows are too short to tell what
  /// is typical of them.
  int64_t maxOutliers() const;
  /// A row's side buffer, in bytes from the start of row 0.
  int64_t locateSideBuffer(int64_t row) const;
  struct AmxCopy {
    int64_t blocks;
    /// The size of one block's values, and of those that one instruction takes.
    int64_t blockBytes, depthBytes;
    /// Where the values start in the row, where the factors do, and their end.
    int64_t values, factors, end;
  };
  /// It has no blocks unless hasAmxCopy().
  AmxCopy amxCopy() const;
  int64_t packedRowBytes() const;
  /// Whether both plans can read one packed row, given that they have equal
  /// blocks.
  bool packsLike(const KernelPlan &other) const;

  /// One staged block of the tile's strips: a vector of scales and of offsets
  /// per vector of channels, then the weight vectors by step, part and channel.
  int64_t stagedHeaderBytes() const;
  int64_t stagedStepBytes() const;
  /// The steps that a block of this size is padded to.
  int64_t stagedSteps(int64_t blockSize) const;
  StreamSizes stagedSizes() const;
  int64_t stagedBytes() const;
  /// The scratch memory that another tile of the same kernel needs for staging.
  int64_t scratchBytes(const Tile &other) const;

  /// The default tiles of `cpu`, or the instruction set's if `cpu` is empty or
  /// has none for it.
  ArrayRef<Tile> getUsualTiles(StringRef cpu) const;

private:
  int64_t recordsBytes() const;
  void planFloats();
  void planShortTable();
  void planUnsignedCodes();
  void planSignedCodes();
  void limitRuns(int64_t largestCode);
};

} // namespace qfuse

#endif // QFUSE_TARGET_KERNELPLAN_H
