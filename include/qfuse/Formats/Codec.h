//===- Codec.h - How a format encodes a layer in tensors ------------------===//

#ifndef QFUSE_FORMATS_CODEC_H
#define QFUSE_FORMATS_CODEC_H

#include "qfuse/Checkpoint/Checkpoint.h"
#include "qfuse/Dialect/IR/Scheme.h"

namespace qfuse {

/// What the headers of a layer's tensors say.
struct StoredLayer {
  int64_t n = 0;
  SmallVector<Reading, 1> readings;
  /// The tensor to blame when the layer's shape is not what others expect.
  Tensor weight;
};

/// Rows to read from a layer whose tensors are known to hold `scheme`.
struct RowRequest {
  const Checkpoint &checkpoint;
  StringRef layer;
  Scheme scheme;
  int64_t n, k;
  int64_t first, count;
  Log &log;
};

struct Codec {
  /// As `qfuse.param` names it.
  StringRef name;
  /// A layer `P` is stored in the tensors `P.PART`.
  ArrayRef<StringRef> parts;
  /// Whether a leading axis of the tensors may stack experts.
  bool stacks = false;
  /// Whether a symmetric layer stores its constant zero points all the same.
  bool storesZeros = false;
  /// Whether the last group may be short, so that shapes do not fix the size.
  bool hasShortGroups = false;

  Expected<StoredLayer> (*describe)(const Checkpoint &, StringRef layer);
  /// Fills in all but the layer's bias.
  Error (*read)(const RowRequest &, Rows &);
};

/// Null if there is none of that name.
const Codec *findCodec(StringRef name);

extern const Codec kDenseCodec, kInt8Codec, kSdnqCodec, kMlxCodec;
extern const Codec kGptqCodec, kGptqV2Codec;

/// Splits a little-endian bit stream into one code per byte.
void unpackBitStream(ArrayRef<uint8_t> stream, int64_t bits,
                     MutableArrayRef<uint8_t> codes);

/// The requested rows of `LAYER.PART`, which has `perRow` floats in each.
Expected<std::vector<float>> readFloatRows(const RowRequest &request,
                                           StringRef part, int64_t perRow);

/// The requested rows of `LAYER.PART`, which are two's complement bytes, as
/// unsigned codes.
Expected<std::vector<uint8_t>> readSignedBytes(const RowRequest &request,
                                               StringRef part);

} // namespace qfuse

#endif // QFUSE_FORMATS_CODEC_H
