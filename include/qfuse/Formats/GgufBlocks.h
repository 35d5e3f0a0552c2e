//===- GgufBlocks.h - The quantized types of GGUF ---------------*- C++ -*-===//

#ifndef QFUSE_FORMATS_GGUFBLOCKS_H
#define QFUSE_FORMATS_GGUFBLOCKS_H

#include "qfuse/Quant/Scheme.h"

namespace qfuse {

/// Where one block's numbers go, within `Rows`.
struct Unpacked {
  uint8_t *codes;
  float *scales, *offsets, *outerScale, *outerOffset;
};

struct BlockFormat {
  /// The `dtype` of its tensors.
  StringRef name;
  /// The one that holds its weights exactly.
  Scheme scheme;
  void (*unpack)(const uint8_t *block, const Unpacked &into);
};

/// Null for a dtype that is not quantized.
const BlockFormat *findBlockFormat(StringRef dtype);

enum class Grid : uint8_t { Iq2Xxs, Iq2Xs, Iq2S, Iq1, Iq3Xxs, Iq3S };
/// Indices of magnitudes. Those of IQ3 use the first four.
using GridPoint = std::array<uint8_t, 8>;
const GridPoint &findPoint(Grid grid, unsigned index);

} // namespace qfuse

#endif // QFUSE_FORMATS_GGUFBLOCKS_H
