//===- Sdnq.h - SDNQ's types, and how it packs them -----------------------===//

#ifndef QFUSE_FORMATS_SDNQ_H
#define QFUSE_FORMATS_SDNQ_H

#include "qfuse/Formats/Codec.h"

namespace qfuse::sdnq {

/// A value of `weights_dtype`.
struct Type {
  /// Takes aliases too, in any case.
  static std::optional<Type> parse(StringRef name);

  int64_t bits = 8;
  bool isUnsigned = false;
  Table table = {};
};

/// A whole tensor is flattened and cut into runs of codes, which ignore rows
/// and groups. Words have 8 bits, or 16 for codes of over 8.
struct Packing {
  /// Bits `lowBit` to `lowBit + width` of one code of a run.
  struct Piece {
    int code, lowBit, width;
  };

  /// For up to 16 bits.
  static Packing of(int64_t bits);

  /// `Word` is the unsigned type of the words.
  template <typename Word>
  std::vector<Word> unpack(ArrayRef<uint8_t> runs) const;
  std::vector<uint8_t> pack(ArrayRef<uint8_t> values) const;

  /// The last two are those of one run.
  int64_t bits, codes, words;
  /// In the order in which they fill the run's words, from bit 0 up.
  SmallVector<Piece> pieces;
};

/// A layer's tensors. Packed codes lose their shape, so it is the scale's that
/// tells what kind of layer this is.
struct Form {
  enum Kind : uint8_t {
    /// [N, groups, levels], or a convolution's [N, groups, 1, taps...]. An axis
    /// of one group is left out.
    ByRow,
    /// One scale, or one codebook.
    ByTensor,
    /// [1, N], and the codes are stored K x N. The N of a transposed
    /// convolution is its outputs and taps.
    Transposed,
  };

  static Expected<Form> of(const Checkpoint &checkpoint, StringRef layer);
  Expected<StoredLayer> describe() const;

  /// Whether the factors are [rank, N] and [K, rank], if just one way fits.
  std::optional<bool> areFactorsTransposed(int64_t k) const;

  Tensor weight, scale;
  std::optional<Tensor> zero, up, down;
  Kind kind = ByRow;
  /// `n` is 0 if nothing tells. `groups` are those of each of the `taps`.
  int64_t n = 0, groups = 1, levels = 1, taps = 1;
  /// As in StoredLayer.
  Shape shape;
};

} // namespace qfuse::sdnq

#endif // QFUSE_FORMATS_SDNQ_H
