//===- RandomRows.cpp - Weights made from a seed --------------------------===//

#include "qfuse/Weights/RowSource.h"

#include "llvm/Support/xxhash.h"

#include <cmath>
#include <numeric>

using namespace qfuse;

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

static constexpr float kRange = 0.1F;

static void appendRandom(std::vector<float> &values, int64_t count, float low,
                         float high, Random &random) {
  for (; count > 0; --count)
    values.push_back(random.between(low, high));
}

/// A float's NaN and infinities give way to a neighbour.
static void replaceSpecials(const Table &table,
                            MutableArrayRef<uint8_t> codes) {
  std::array<uint8_t, 256> numbers;
  for (int code = 0; code <= UINT8_MAX; ++code)
    numbers[code] = std::isnan(table.valueOf(code)) ? code ^ 0x10 : code;
  for (uint8_t &code : codes)
    code = numbers[code];
}

/// What all rows share.
static void addInputSides(const Sides &sides, int64_t k, Random random,
                          Rows &rows) {
  if (sides.order) {
    rows.order.resize(k);
    std::iota(rows.order.begin(), rows.order.end(), 0);
    for (int64_t index = 1; index < k; ++index)
      std::swap(rows.order[index], rows.order[random.next() % (index + 1)]);
  }
  appendRandom(rows.gains, sides.gains ? k : 0, 0.5, 2, random);
  appendRandom(rows.down, sides.rank * k, -kRange, kRange, random);
}

/// Its weights are about as large as those with one level.
static void appendTwoLevels(const Scheme &scheme, int64_t k, float unit,
                            Random &random, Rows &rows) {
  bool hasBiases = scheme.offset == OffsetKind::Bias;
  float most = scheme.levels.bits == 4 ? 15 : 127,
        least = hasBiases ? 0 : -most;
  for (int64_t span = 0; span < k / scheme.levels.span; ++span) {
    rows.outerScales.push_back(
        truncateTo(scheme.floats, random.between(2, 4) * unit / most));
    if (hasBiases)
      rows.outerOffsets.push_back(
          truncateTo(scheme.floats, -random.between(1, 2) * kRange / most));
  }
  for (int64_t group = 0; group < scheme.groupCount(k); ++group) {
    rows.scales.push_back(std::round(random.between(least, most)));
    if (hasBiases)
      rows.offsets.push_back(std::round(random.between(least, most)));
  }
}

/// `levels` is the range of the table's values.
static void appendRandomRow(const Scheme &scheme, int64_t k, float levels,
                            Random random, Rows &rows) {
  rows.bias.push_back(random.between(-kRange, kRange));
  if (scheme.isDense()) {
    for (int64_t index = 0; index < k; ++index)
      rows.values.push_back(
          truncateTo(scheme.floats, random.between(-kRange, kRange)));
    return;
  }

  if (scheme.isWide()) {
    appendRandom(rows.values, k, 0, levels, random);
  } else {
    size_t start = rows.codes.size();
    rows.codes.resize(start + roundUp(k, 8));
    for (int64_t index = 0; index < k; index += 8) {
      uint64_t codes =
          random.next() & ((1U << scheme.bits) - 1) * 0x0101010101010101U;
      std::memcpy(&rows.codes[start + index], &codes, sizeof(codes));
    }
    rows.codes.resize(start + k);
  }
  appendRandom(rows.factors, scheme.sides.factor, 0.5, 2, random);
  appendRandom(rows.up, scheme.sides.rank, -kRange, kRange, random);
  if (scheme.levels)
    return appendTwoLevels(scheme, k, kRange / levels, random, rows);
  if (scheme.table.kind == Table::Codebook)
    return appendRandom(rows.scales,
                        scheme.groupCount(k) * scheme.scalesPerGroup(), -kRange,
                        kRange, random);
  for (int64_t group = 0; group < scheme.groupCount(k); ++group) {
    float sign = random.next() % 2 ? 1 : -1;
    float scale = sign * random.between(1, 3) * kRange / levels;
    float zero = random.between(0.25F, 0.75F) * levels;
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
    const Scheme &scheme = layer.scheme();
    bool hasTable = !scheme.isWide() && scheme.table.bits() != 0;
    auto levels = float(hasTable ? 2 * scheme.table.largest()
                                 : std::ldexp(1, int(scheme.bits)));
    Rows rows{.count = count};
    for (int64_t row = first; row < first + count; ++row)
      appendRandomRow(scheme, layer.layout.k, levels,
                      {Random{base + row}.next()}, rows);
    if (scheme.table.specials != Table::None)
      replaceSpecials(scheme.table, rows.codes);
    addInputSides(scheme.sides, layer.layout.k, {~base}, rows);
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
