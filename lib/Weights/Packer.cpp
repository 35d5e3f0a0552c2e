//===- Packer.cpp - Between rows and packed strips ------------------------===//

#include "qfuse/Weights/Packer.h"

#include "llvm/Support/Endian.h"

using namespace qfuse;
namespace endian = llvm::support::endian;

Packer::Packer(WeightLayout weights) : layout(std::move(weights)) {
  const Scheme &scheme = layout.scheme;
  if (layout.hasBias)
    floats.push_back({&Rows::bias, 1, 0, 0, FloatKind::F32});
  if (scheme.sides.factor)
    floats.push_back(
        {&Rows::factors, 1, 0, layout.factorOffset(), FloatKind::F32});
  for (int64_t term = 0; term < scheme.sides.rank; ++term)
    floats.push_back({&Rows::up, scheme.sides.rank, term,
                      layout.upOffset() + 4 * term * layout.strip,
                      FloatKind::F32});
  Blocking cut = layout.blocking();
  int64_t groups = scheme.groupCount(cut.k);
  if (layout.fragments) {
    const FragmentLayout &places = fragments.emplace(layout).fragments;
    for (int64_t span = 0; span < layout.spanCount(); ++span)
      addOuter(span, layout.headBytes() + span * layout.outerBytes());
    for (int64_t group = 0; group < groups; ++group)
      addFactors(group, places.factorsOffset + group * places.factorsBytes);
    return;
  }

  StreamSizes sizes = layout.sizes();
  for (int64_t group = 0, offset = layout.headBytes(); group < groups;
       ++group) {
    if (scheme.levels && group * cut.group % scheme.levels.span == 0) {
      addOuter(group * cut.group / scheme.levels.span, offset);
      offset += layout.outerBytes();
    }
    addFactors(group, offset);
    offset += sizes.headerBytes;

    int64_t end = std::min(cut.k, (group + 1) * cut.group);
    for (int64_t k = group * cut.group; k < end; k += cut.block) {
      int64_t size = std::min(cut.block, end - k);
      addBlock(k, size, offset);
      offset += sizes.blockBytes(size);
    }
  }
}

void Packer::addOuter(int64_t span, int64_t offset) {
  FloatKind kind = layout.scheme.floats;
  floats.push_back(
      {&Rows::outerScales, layout.spanCount(), span, offset, kind});
  if (layout.scheme.offset == OffsetKind::Bias)
    floats.push_back({&Rows::outerOffsets, layout.spanCount(), span,
                      offset + layout.floatsBytes(), kind});
}

void Packer::addFactors(int64_t group, int64_t offset) {
  const Scheme &scheme = layout.scheme;
  if (int64_t bits = scheme.levels.bits) {
    inners.push_back({&Rows::scales, group, offset, 0});
    if (scheme.offset == OffsetKind::Bias)
      inners.push_back(
          {&Rows::offsets, group, offset + bits / 8 * layout.strip, bits % 8});
    return;
  }
  int64_t groups = scheme.groupCount(layout.k);
  int64_t count = scheme.isDense() ? 0 : scheme.scalesPerGroup();
  for (int64_t index = 0; index < count; ++index)
    floats.push_back({&Rows::scales, groups * count, group * count + index,
                      offset + index * layout.floatsBytes(), scheme.floats});
  // Every float type holds a zero point exactly.
  if (scheme.offset != OffsetKind::None)
    floats.push_back({&Rows::offsets, groups, group,
                      offset + layout.floatsBytes(), scheme.floats});
}

void Packer::addBlock(int64_t k, int64_t size, int64_t offset) {
  const Scheme &scheme = layout.scheme;
  if (scheme.isDense()) {
    for (int64_t index = 0; index < size; ++index)
      floats.push_back({&Rows::values, layout.k, k + index,
                        offset + index * layout.floatsBytes(), scheme.floats});
    return;
  }
  for (int64_t step = 0; step < stepsIn(size); ++step) {
    uint32_t lowBit = 0;
    for (Field field : layout.fields(step, stepsIn(size))) {
      moves.push_back({k + step * kStepSize,
                       std::min(kStepSize, size - step * kStepSize),
                       offset + field.lineOffset, lowBit, uint32_t(field.shift),
                       ((1U << field.width) - 1) * 0x01010101});
      lowBit += field.width;
    }
  }
}

std::vector<uint8_t> Packer::packPrelude(const Rows &rows) const {
  const Sides &sides = layout.scheme.sides;
  std::vector<uint8_t> bytes(layout.preludeBytes());
  for (int64_t k = 0; sides.order && k < layout.k; ++k)
    endian::write32le(&bytes[4 * k], rows.order[k]);
  if (sides.gains)
    encodeFloats(FloatKind::F32, rows.gains, &bytes[layout.gainsOffset()]);
  for (int64_t term = 0; term < sides.rank; ++term)
    encodeFloats(FloatKind::F32,
                 ArrayRef(rows.down).slice(term * layout.k, layout.k),
                 &bytes[layout.downOffset() + term * layout.preludeRowBytes()]);
  return bytes;
}

std::vector<uint8_t> Packer::pack(const Rows &rows) const {
  std::vector<uint8_t> bytes = packPrelude(rows);
  bytes.resize(layout.bytes(rows.count));
  packStrips(rows, &bytes[layout.preludeBytes()]);
  return bytes;
}

void Packer::packStrips(const Rows &rows, uint8_t *strips) const {
  std::memset(strips, 0, layout.stripsBytes(rows.count));
  SmallVector<float, 64> run;
  for (int64_t first = 0; first < rows.count;
       first += layout.strip, strips += layout.stripBytes()) {
    int64_t lanes = std::min(layout.strip, rows.count - first);
    run.resize(lanes);
    for (const FloatRun &from : floats) {
      for (int64_t lane = 0; lane < lanes; ++lane)
        run[lane] =
            (rows.*from.array)[(first + lane) * from.perRow + from.index];
      encodeFloats(from.kind, run, strips + from.offset);
    }
    int64_t groups = layout.scheme.groupCount(layout.k);
    for (const InnerRun &from : inners)
      for (int64_t lane = 0; lane < lanes; ++lane)
        strips[from.offset + lane] |=
            uint8_t(
                int((rows.*from.array)[(first + lane) * groups + from.index]))
            << from.shift;
    for (int64_t lane = 0; fragments && lane < lanes; ++lane)
      fragments->pack(rows, first + lane, strips);
    for (const Move move : moves) {
      const uint8_t *codes = &rows.codes[first * layout.k + move.k];
      uint8_t *lane = strips + move.offset, *end = lane + lanes * kStepSize;
      for (int64_t stride = layout.k; lane != end;
           lane += kStepSize, codes += stride) {
        uint8_t padded[kStepSize] = {};
        if (move.codes < kStepSize)
          std::copy_n(codes, move.codes, padded);
        uint32_t word =
            endian::read32le(move.codes < kStepSize ? padded : codes);
        endian::write32le(lane, endian::read32le(lane) |
                                    (word >> move.lowBit & move.mask)
                                        << move.shift);
      }
    }
  }
}

Rows Packer::unpack(const uint8_t *prelude, const uint8_t *strips,
                    int64_t count) const {
  const Sides &sides = layout.scheme.sides;
  Rows rows{.count = count,
            .gains = std::vector<float>(sides.gains ? layout.k : 0),
            .down = std::vector<float>(sides.rank * layout.k)};
  for (int64_t k = 0; sides.order && k < layout.k; ++k)
    rows.order.push_back(int32_t(endian::read32le(prelude + 4 * k)));
  decodeFloats(FloatKind::F32, prelude + layout.gainsOffset(), rows.gains);
  for (int64_t term = 0; term < sides.rank; ++term)
    decodeFloats(FloatKind::F32,
                 prelude + layout.downOffset() +
                     term * layout.preludeRowBytes(),
                 MutableArrayRef(rows.down).slice(term * layout.k, layout.k));

  rows.codes.resize(moves.empty() ? 0 : count * layout.k);
  for (int64_t row = 0; row < count; ++row) {
    const uint8_t *strip = strips + row / layout.strip * layout.stripBytes();
    int64_t lane = row % layout.strip;
    // Each array's runs are listed in the order of their indices.
    for (const FloatRun &to : floats)
      decodeFloats(to.kind, strip + to.offset + lane * bytesOf(to.kind),
                   (rows.*to.array).emplace_back());
    for (const InnerRun &to : inners) {
      uint8_t byte = strip[to.offset + lane];
      (rows.*to.array)
          .push_back(float(layout.scheme.levels.bits == 8
                               ? int8_t(byte)
                               : byte >> to.shift & 0xf));
    }
    if (fragments)
      fragments->unpack(strip, lane, rows);
    for (const Move &move : moves) {
      uint32_t word = endian::read32le(strip + move.offset + lane * kStepSize);
      word = (word >> move.shift & move.mask) << move.lowBit;
      for (int64_t code = 0; code < move.codes; ++code)
        rows.codes[row * layout.k + move.k + code] |= word >> 8 * code;
    }
  }
  return rows;
}
