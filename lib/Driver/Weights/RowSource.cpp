//===- RowSource.cpp - Where weights come from ----------------------------===//

#include "qfuse/Driver/Weights/RowSource.h"

#include "qfuse/Dialect/Transforms/Rounding.h"
#include "qfuse/Driver/Weights/Rounding.h"
#include "llvm/Support/xxhash.h"

#include <random>

using namespace qfuse;

bool qfuse::isStored(const Layer &layer) {
  ParamOp param = layer.param;
  return param.getCodec() || param.getValuesAttr();
}

template <typename T>
static std::vector<T> sliceRows(mlir::DenseElementsAttr values, int64_t first,
                                int64_t count) {
  if (!values)
    return {};
  int64_t perRow = values.size() / values.getType().getDimSize(0);
  auto begin = values.value_begin<T>() + first * perRow;
  return {begin, begin + count * perRow};
}

static Rows readValues(ParamOp param, int64_t first, int64_t count) {
  return {.count = count,
          .codes = sliceRows<uint8_t>(param.getValue("codes"), first, count),
          .scales = sliceRows<float>(param.getValue("scales"), first, count),
          .offsets = sliceRows<float>(param.getValue("offsets"), first, count),
          .bias = sliceRows<float>(param.getValue("bias"), first, count)};
}

/// The IR may have been edited, and the files replaced, since they were read.
static Error checkTensors(const Codec &codec, const RowRequest &request) {
  QFUSE_ASSIGN(StoredLayer stored,
               codec.describe(request.checkpoint, request.layer));
  const Scheme &wanted = request.scheme;
  auto fits = [&](const Reading &reading) {
    const Scheme &found = reading.scheme;
    return reading.k == request.k && found.bits == wanted.bits &&
           reading.groups == wanted.groupCount(request.k) &&
           (codec.hasShortGroups ||
            found.groupSize(request.k) == wanted.groupSize(request.k)) &&
           found.floats == wanted.floats &&
           (found.offset == wanted.offset ||
            (codec.storesZeros && wanted.offset == OffsetKind::None));
  };
  if (stored.n == request.n && llvm::any_of(stored.readings, fits))
    return Error::success();
  return stored.weight.reject(formatv("is not {0} x {1} as planned ({2})",
                                      request.n, request.k, wanted.str()));
}

static Error readAndRound(const Codec &target, const RowRequest &request,
                          Rows &rows) {
  QFUSE_ASSIGN(Tensor weight, request.checkpoint.get(request.layer, "weight"));
  QFUSE_TRY(weight.expectFloat().takeError());
  QFUSE_TRY(weight.expectShape({request.n, request.k}, "as planned"));
  QFUSE_TRY(kDenseCodec.read(request, rows));
  if (Error error = roundToNearest(target, request.scheme, request.k, rows))
    return weight.reject(toString(std::move(error)));
  return Error::success();
}

ArraySource qfuse::readStoredArrays(const Checkpoint &checkpoint) {
  return [&checkpoint](const Array &array) -> Expected<std::vector<float>> {
    auto [module, part] = StringRef(array.name).rsplit('.');
    QFUSE_ASSIGN(Tensor tensor, checkpoint.get(module, part));
    QFUSE_TRY(tensor.expectFloat().takeError());
    QFUSE_TRY(tensor.expectShape(array.size, "as planned"));
    return tensor.readFloats(0, array.size);
  };
}

RowSource qfuse::readStoredRows(const Checkpoint *checkpoint, Log &log) {
  return [checkpoint, &log](const Layer &layer, size_t member, int64_t first,
                            int64_t count) -> Expected<Rows> {
    ParamOp param = layer.param;
    if (param.getValuesAttr())
      return readValues(param, first, count);
    std::string name = layer.names[member];
    const Codec *codec = findCodec(param.getCodec().value_or(""));
    if (!checkpoint || !codec)
      return fail("'{0}' has no stored weights", name);

    RowRequest request{
        *checkpoint,    name,  layer.scheme(), param.getType().getDimSize(0),
        layer.layout.k, first, count,          log};
    auto rounding = param->getParentOp()->getAttrOfType<mlir::StringAttr>(
        kRoundingAttrName);
    const Codec *target = rounding ? findCodec(rounding) : nullptr;
    Rows rows{.count = count};
    if (target && codec == &kDenseCodec && !layer.scheme().isDense()) {
      QFUSE_TRY(readAndRound(*target, request, rows));
    } else {
      QFUSE_TRY(checkTensors(*codec, request));
      QFUSE_TRY(codec->read(request, rows));
    }
    if (param.getBias()) {
      QFUSE_ASSIGN(rows.bias, readFloatRows(request, "bias", 1));
    }
    return rows;
  };
}

namespace {

/// SplitMix64: unlike the standard engines, it costs nothing to seed per row.
struct Random {
  uint64_t next() {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  float between(float low, float high) {
    return low + (high - low) * float(next() >> 40) * 0x1p-24F;
  }

  uint64_t state;
};

} // namespace

static void appendRandomRow(const Scheme &scheme, int64_t k, Random random,
                            Rows &rows) {
  constexpr float kRange = 0.1F;
  rows.bias.push_back(random.between(-kRange, kRange));
  if (scheme.isDense()) {
    for (int64_t index = 0; index < k; ++index)
      rows.values.push_back(
          truncateTo(scheme.floats, random.between(-kRange, kRange)));
    return;
  }

  int64_t levels = int64_t(1) << scheme.bits;
  size_t start = rows.codes.size();
  rows.codes.resize(start + roundUp(k, 8));
  for (int64_t index = 0; index < k; index += 8) {
    uint64_t codes = random.next() & (levels - 1) * 0x0101010101010101U;
    std::memcpy(&rows.codes[start + index], &codes, sizeof(codes));
  }
  rows.codes.resize(start + k);

  for (int64_t group = 0; group < scheme.groupCount(k); ++group) {
    float sign = random.next() % 2 ? 1 : -1;
    float scale = sign * random.between(1, 3) * kRange / float(levels);
    float zero = random.between(0.25F, 0.75F) * float(levels);
    rows.scales.push_back(truncateTo(scheme.floats, scale));
    if (scheme.offset == OffsetKind::Zero)
      rows.offsets.push_back(std::floor(zero));
    else if (scheme.offset == OffsetKind::Bias)
      rows.offsets.push_back(truncateTo(scheme.floats, (0.5F - zero) * scale));
  }
}

RowSource qfuse::makeRandomRows(uint64_t seed) {
  return [seed](const Layer &layer, size_t member, int64_t first,
                int64_t count) -> Expected<Rows> {
    uint64_t base =
        Random{seed}.next() ^ llvm::xxh3_64bits(layer.names[member]);
    Rows rows{.count = count};
    for (int64_t row = first; row < first + count; ++row)
      appendRandomRow(layer.scheme(), layer.layout.k,
                      {Random{base + row}.next()}, rows);
    ParamOp param = layer.param;
    if (!layer.layout.hasBias && !(param && param.getBias()))
      rows.bias.clear();
    return rows;
  };
}

ArraySource qfuse::makeRandomArrays(uint64_t seed) {
  return [seed](const Array &array) -> Expected<std::vector<float>> {
    Random random{Random{seed}.next() ^ llvm::xxh3_64bits(array.name)};
    std::vector<float> gains(array.size);
    std::ranges::generate(gains, [&] { return random.between(0.9F, 1.1F); });
    return gains;
  };
}

Error qfuse::forEachBatch(const RowSource &source, const Layer &layer,
                          size_t member,
                          function_ref<Error(const Rows &)> body) {
  constexpr int64_t kBatchWeights = 4 << 20, kWidestStrip = 64;
  int64_t batch = roundUp(ceilDiv(kBatchWeights, layer.layout.k), kWidestStrip);
  for (int64_t first = 0; first < layer.n; first += batch) {
    QFUSE_ASSIGN(Rows rows, source(layer, member, first,
                                   std::min(batch, layer.n - first)));
    QFUSE_TRY(body(rows));
  }
  return Error::success();
}

void qfuse::dequantizeRow(const Scheme &scheme, const Rows &rows, int64_t row,
                          MutableArrayRef<double> weights) {
  auto k = int64_t(weights.size());
  if (scheme.isDense()) {
    std::copy_n(&rows.values[row * k], k, weights.begin());
    return;
  }
  int64_t size = scheme.groupSize(k), tile = row * scheme.groupCount(k);
  for (int64_t start = 0; start < k; start += size, ++tile) {
    double scale = rows.scales[tile], zero = 0, bias = 0;
    if (scheme.offset == OffsetKind::None)
      zero = double(scheme.symmetricZero());
    else
      (scheme.offset == OffsetKind::Zero ? zero : bias) = rows.offsets[tile];
    for (int64_t index = start; index < std::min(start + size, k); ++index)
      weights[index] = (rows.codes[row * k + index] - zero) * scale + bias;
  }
}
