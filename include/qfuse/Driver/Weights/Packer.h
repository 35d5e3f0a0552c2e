//===- Packer.h - Between rows and packed strips --------------------------===//

#ifndef QFUSE_DRIVER_WEIGHTS_PACKER_H
#define QFUSE_DRIVER_WEIGHTS_PACKER_H

#include "qfuse/Driver/Weights/FragmentPacker.h"

namespace qfuse {

class Packer {
public:
  explicit Packer(WeightLayout layout);

  /// Writes layout.bytes(rows.count) bytes.
  void pack(const Rows &rows, uint8_t *strips) const;

  /// The inverse, for migrating a weights file.
  Rows unpack(const uint8_t *strips, int64_t count) const;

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

  void addFactors(int64_t group, int64_t offset);
  void addBlock(int64_t k, int64_t size, int64_t offset);

  WeightLayout layout;
  /// Together they describe one strip.
  std::vector<Move> moves;
  std::vector<FloatRun> floats;
  /// A GPU's, in the moves' place.
  std::optional<FragmentPacker> fragments;
};

} // namespace qfuse

#endif // QFUSE_DRIVER_WEIGHTS_PACKER_H
