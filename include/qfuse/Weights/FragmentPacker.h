//===- FragmentPacker.h - A GPU's codes -----------------------------------===//

#ifndef QFUSE_WEIGHTS_FRAGMENTPACKER_H
#define QFUSE_WEIGHTS_FRAGMENTPACKER_H

#include "qfuse/Quant/FragmentLayout.h"

namespace qfuse {

/// Moves one channel's codes, or its dense values, to and from its strip.
class FragmentPacker {
public:
  explicit FragmentPacker(const WeightLayout &layout);

  /// The strip must start as zeros.
  void pack(const Rows &rows, int64_t row, uint8_t *strip) const;
  /// Appends to the codes or the values.
  void unpack(const uint8_t *strip, int64_t channel, Rows &rows) const;

  const FragmentLayout fragments;

private:
  /// One field of two neighbouring k.
  struct Move {
    int64_t k, offset;
    uint32_t lowBit, shift, mask;
  };

  Scheme scheme;
  /// For each channel, the moves that fill one step group.
  std::array<std::vector<Move>, kMmaChannels> moves;
  /// For each padded k, the real one, or K for padding.
  std::vector<int64_t> sources;
};

} // namespace qfuse

#endif // QFUSE_WEIGHTS_FRAGMENTPACKER_H
