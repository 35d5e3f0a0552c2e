//===- Codec.h - How a format encodes a layer in tensors ------------------===//

#ifndef QFUSE_FORMATS_CODEC_H
#define QFUSE_FORMATS_CODEC_H

#include "qfuse/Checkpoint/Checkpoint.h"
#include "qfuse/Checkpoint/Json.h"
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

/// What `qfuse quantize` has made of a checkpoint.
struct Written {
  struct Layer {
    std::string name;
    LayerKind kind;
    int64_t n, k;
    bool bias;
    Scheme scheme;
  };

  /// The config's settings.
  Json policy;
  /// The dense ones too.
  std::vector<Layer> layers;
  /// The JSON files to write, by name; at first the model's config.json.
  Json files;
};

using Buffers = std::vector<std::vector<uint8_t>>;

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

  /// The tensors, named by their parts, that would hold an N x K layer. An
  /// error says what the format needs instead.
  Expected<std::vector<Tensor>> (*declare)(const Scheme &, int64_t n,
                                           int64_t k) = nullptr;
  /// Their data, for all rows of the layer.
  Buffers (*encode)(const Scheme &, int64_t k, const Rows &) = nullptr;
  /// Adds what the format's loader needs to `files`. It spells out each layer
  /// that is unusual, so that overrides are recorded too.
  Error (*record)(Written &) = nullptr;
};

/// Null if there is none of that name.
const Codec *findCodec(StringRef name);

extern const Codec kDenseCodec, kInt8Codec, kSdnqCodec, kMlxCodec;
extern const Codec kGptqCodec, kGptqV2Codec;

/// Splits a little-endian bit stream into one code per byte.
void unpackBitStream(ArrayRef<uint8_t> stream, int64_t bits,
                     MutableArrayRef<uint8_t> codes);

/// Its inverse. The last byte is filled up with zeros.
std::vector<uint8_t> packBitStream(ArrayRef<uint8_t> codes, int64_t bits);
/// From unsigned codes to two's complement.
std::vector<uint8_t> encodeSignedBytes(ArrayRef<uint8_t> codes);
std::vector<uint8_t> encodeAll(FloatKind kind, ArrayRef<float> values);
/// As safetensors spells it.
inline std::string dtypeOf(FloatKind kind) { return nameOf(kind).upper(); }

// The configs of the codecs that have a file of their own.
Error recordSdnq(Written &written);
Error recordAutoRound(Written &written);

/// The requested rows of `LAYER.PART`, which has `perRow` floats in each.
Expected<std::vector<float>> readFloatRows(const RowRequest &request,
                                           StringRef part, int64_t perRow);

/// The requested rows of `LAYER.PART`, which are two's complement bytes, as
/// unsigned codes.
Expected<std::vector<uint8_t>> readSignedBytes(const RowRequest &request,
                                               StringRef part);

} // namespace qfuse

#endif // QFUSE_FORMATS_CODEC_H
