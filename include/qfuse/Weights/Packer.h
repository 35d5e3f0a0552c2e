//===- Packer.h - Between rows and packed strips --------------------------===//

#ifndef QFUSE_WEIGHTS_PACKER_H
#define QFUSE_WEIGHTS_PACKER_H

#include "qfuse/Weights/FragmentPacker.h"

namespace qfuse {

class Packer {
public:
  explicit Packer(WeightLayout layout);

  /// A layer is its prelude, which any of its rows give, and then their strips.
  std::vector<uint8_t> packPrelude(const Rows &rows) const;
  /// Writes layout.stripsBytes(rows.count) bytes.
  void packStrips(const Rows &rows, uint8_t *strips) const;
  /// Both, for a layer of just these rows.
  std::vector<uint8_t> pack(const Rows &rows) const;
  /// The inverse, for migrating a weights file.
  Rows unpack(const uint8_t *prelude, const uint8_t *strips,
              int64_t count) const;

private:
  /// One field of one step: `width` bits of the codes from `k` on.
  struct Move {
    int64_t k, codes, offset;
    uint32_t lowBit, shift, mask;
  };
  /// One float per channel: element `index` of each row of `array`.
  struct FloatRun {
    std::vector<float> Rows::*array;
    int64_t perRow, index, offset;
    FloatKind kind;
  };

  /// One inner integer per channel, in bits of a byte from `shift` on.
  struct InnerRun {
    std::vector<float> Rows::*array;
    int64_t index, offset, shift;
  };

  void addOuter(int64_t span, int64_t offset);
  void addFactors(int64_t group, int64_t offset);
  void addBlock(int64_t k, int64_t size, int64_t offset);

  WeightLayout layout;
  /// Together they describe one strip.
  std::vector<Move> moves;
  std::vector<FloatRun> floats;
  std::vector<InnerRun> inners;
  /// A GPU's, in the moves' place.
  std::optional<FragmentPacker> fragments;
};

} // namespace qfuse

#endif // QFUSE_WEIGHTS_PACKER_H
