//===- Codec.h - How a format encodes a layer in tensors ------------------===//

#ifndef QFUSE_FORMATS_CODEC_H
#define QFUSE_FORMATS_CODEC_H

#include "qfuse/Checkpoint/Checkpoint.h"
#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Quant/Scheme.h"

namespace qfuse {

/// The size that a shape's other sizes leave for the codes.
constexpr int64_t kRestOfK = -1;

/// What the headers of a layer's tensors say.
struct StoredLayer {
  /// 0 if the tensors do not tell. Each reading's `k` then counts all codes.
  int64_t n = 0;
  SmallVector<Reading, 1> readings;
  /// The tensor to blame when the layer's shape is not what others expect.
  Tensor weight;
  /// A convolution's, where one size may be kRestOfK. It is a matrix whose N is
  /// its first axis; or if that is kRestOfK, whose N is all its other axes.
  Shape shape = {};
  /// Set if blocks of rows share their scales, which a config must vouch for.
  std::optional<Tensor> blockScales = {};
};

/// For a layer of unknown N: keeps the readings of N x K codes, with that K.
void assumeShape(int64_t n, int64_t k,
                 llvm::SmallVectorImpl<Reading> &readings);

/// Rows to read from a layer whose tensors are known to hold `scheme`.
struct RowRequest {
  const Checkpoint &checkpoint;
  StringRef layer;
  Scheme scheme;
  int64_t n, k;
  int64_t first, count;
  Log &log;
};

using Buffers = std::vector<std::vector<uint8_t>>;

struct Codec {
  /// As `qfuse.param` names it.
  StringRef name;
  /// A layer is stored in some of these; see `getTensorName`.
  ArrayRef<StringRef> parts;
  StringRef biasPart = "bias";
  /// Whether a leading axis of the tensors may stack experts.
  bool stacks = false;
  /// Whether its loaders want them so.
  bool writesStacks = false;
  /// Whether a symmetric layer stores its constant zero points all the same.
  bool storesZeros = false;
  /// Whether a symmetric layer may be written with negative scales.
  bool takesNegativeScales = false;
  /// Whether the last group may be short, so that shapes do not fix the size.
  bool hasShortGroups = false;
  /// Whether scales for activations may lie beside a layer's own tensors.
  bool scalesActivations = false;

  Expected<StoredLayer> (*describe)(const Checkpoint &, StringRef layer);
  /// Fills in all but the layer's bias.
  Error (*read)(const RowRequest &, Rows &);

  /// The tensors, named by their parts, that would hold an N x K layer. An
  /// error says what the format needs instead.
  Expected<std::vector<Tensor>> (*declare)(const Scheme &, int64_t n,
                                           int64_t k) = nullptr;
  /// Their data, for all rows of the layer.
  Buffers (*encode)(const Scheme &, int64_t k, const Rows &) = nullptr;
};

/// Null if there is none of that name.
const Codec *findCodec(StringRef name);

extern const Codec kDenseCodec, kInt8Codec, kSdnqCodec, kMlxCodec;
extern const Codec kGptqCodec, kGptqV2Codec;
extern const Codec kAwqGemmCodec, kAwqGemvCodec, kAwqFastCodec;
extern const Codec kCompressedTensorsCodec, kBitsandbytesCodec, kModelOptCodec;
extern const Codec kFp8Codec, kFp8InverseCodec, kMxfp4Codec, kGgufCodec;
/// Floats of K x N, as GPT-2's Conv1D stores them.
extern const Codec kTransposedCodec;
/// Floats that only an architecture shows to be a layer: a tensor without
/// ".weight", which may be K x N, and convolutions. Both of the latter read
/// with the channels first.
extern const Codec kBareCodec, kBareTransposedCodec, kChannelsFirstCodec,
    kChannelsLastCodec;

/// Whether a tensor so named serves only to quantize activations, or a cache.
bool isActivationScale(StringRef part);

/// The group size, if the number of groups leaves just one likely: a divisor of
/// K or a power of two. Else 0: 192 in two groups could be 96, or 128 and 64.
int64_t guessGroup(int64_t k, int64_t groups);

/// Of a matrix with `rows` rows, whose elements take `size` bytes.
std::vector<uint8_t> transpose(ArrayRef<uint8_t> bytes, int64_t rows,
                               int64_t size);

/// Gives column k of each row the element that was in column `order[k]`.
template <typename T>
void reorderColumns(ArrayRef<int32_t> order, std::vector<T> &matrix) {
  std::vector<T> row(order.size());
  for (auto start = matrix.begin(); start != matrix.end();) {
    for (auto [element, column] : llvm::zip(row, order))
      element = start[column];
    start = llvm::copy(row, start);
  }
}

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

/// The requested rows of `LAYER.PART`, which has `perRow` floats in each.
Expected<std::vector<float>> readFloatRows(const RowRequest &request,
                                           StringRef part, int64_t perRow);

/// Rows `first` to `first + count` of an `n` x `length` matrix that is stored
/// transposed. `readFlat(start, count)` gives a run of the stored elements.
template <typename T>
Expected<std::vector<T>> readTransposed(
    int64_t first, int64_t count, int64_t n, int64_t length,
    function_ref<Expected<std::vector<T>>(int64_t, int64_t)> readFlat) {
  std::vector<T> rows(count * length);
  for (int64_t column = 0; column < length; ++column) {
    QFUSE_ASSIGN(std::vector<T> line, readFlat(column * n + first, count));
    for (auto [row, element] : llvm::enumerate(line))
      rows[row * length + column] = element;
  }
  return rows;
}

/// The requested rows of an N x `perRow` matrix, which the first `perRow` rows
/// of `tensor` hold transposed.
Expected<std::vector<float>> readFloatColumns(const RowRequest &request,
                                              const Tensor &tensor,
                                              int64_t perRow);

/// A symmetric layer is compiled without the zero points that were read from
/// `zeros`, so they must be what symmetry implies.
Error dropConstantZeros(const RowRequest &request, const Tensor &zeros,
                        Rows &rows);

/// The requested rows of `LAYER.PART`, which are two's complement bytes, as
/// unsigned codes.
Expected<std::vector<uint8_t>> readSignedBytes(const RowRequest &request,
                                               StringRef part);

} // namespace qfuse

#endif // QFUSE_FORMATS_CODEC_H
