//===- Dense.cpp - Weights that are stored as floats ----------------------===//

#include "qfuse/Formats/Codec.h"

#include <numeric>

using namespace qfuse;

static constexpr StringRef kWeight[] = {"weight"}, kBare[] = {""};

/// A convolution is a matrix whose K is all its axes but the first.
template <const StringRef *Part, bool IsConvolution = false>
static Expected<StoredLayer> describeDense(const Checkpoint &checkpoint,
                                           StringRef layer) {
  QFUSE_ASSIGN(Tensor weight, checkpoint.get(layer, *Part));
  QFUSE_ASSIGN(FloatKind floats, weight.expectFloat());
  if (!IsConvolution || weight.shape.size() < 2)
    QFUSE_TRY(weight.expectRank(2));
  int64_t k = std::reduce(weight.shape.begin() + 1, weight.shape.end(),
                          int64_t(1), std::multiplies());
  return StoredLayer{weight.shape[0],
                     {{{.floats = floats}, k, 1, weight.bytes}},
                     weight,
                     IsConvolution ? weight.shape : Shape()};
}

template <const StringRef *Part>
static Error readDense(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(rows.values, readFloatRows(request, *Part, request.k));
  return Error::success();
}

static Error readChannelsLast(const RowRequest &request, Rows &rows) {
  QFUSE_TRY(readDense<kWeight>(request, rows));
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, "weight"));
  int64_t channels = weight.shape.back(), taps = request.k / channels;
  reorderColumns(llvm::map_to_vector(llvm::seq(request.k),
                                     [&](int64_t k) {
                                       return int32_t(k % taps * channels +
                                                      k / taps);
                                     }),
                 rows.values);
  return Error::success();
}

template <const StringRef *Part>
static Expected<StoredLayer> describeTransposed(const Checkpoint &checkpoint,
                                                StringRef layer) {
  QFUSE_ASSIGN(StoredLayer stored, describeDense<Part>(checkpoint, layer));
  std::swap(stored.n, stored.readings.front().k);
  return stored;
}

template <const StringRef *Part>
static Error readTransposedWeight(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, *Part));
  QFUSE_ASSIGN(rows.values, readFloatColumns(request, weight, request.k));
  return Error::success();
}

constexpr Codec qfuse::kDenseCodec = {.name = "dense",
                                      .parts = kWeight,
                                      .stacks = true,
                                      .describe = describeDense<kWeight>,
                                      .read = readDense<kWeight>};
constexpr Codec qfuse::kTransposedCodec = {
    .name = "dense-transposed",
    .parts = kWeight,
    .describe = describeTransposed<kWeight>,
    .read = readTransposedWeight<kWeight>};
constexpr Codec qfuse::kBareCodec = {.name = "dense-bare",
                                     .parts = kBare,
                                     .stacks = true,
                                     .describe = describeDense<kBare>,
                                     .read = readDense<kBare>};
constexpr Codec qfuse::kBareTransposedCodec = {
    .name = "dense-bare-transposed",
    .parts = kBare,
    .biasPart = "_bias",
    .stacks = true,
    .describe = describeTransposed<kBare>,
    .read = readTransposedWeight<kBare>};
constexpr Codec qfuse::kChannelsFirstCodec = {.name = "dense-channels-first",
                                              .parts = kWeight,
                                              .describe =
                                                  describeDense<kWeight, true>,
                                              .read = readDense<kWeight>};
constexpr Codec qfuse::kChannelsLastCodec = {.name = "dense-channels-last",
                                             .parts = kWeight,
                                             .describe =
                                                 describeDense<kWeight, true>,
                                             .read = readChannelsLast};
