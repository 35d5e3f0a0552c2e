//===- FragmentPacker.cpp - A GPU's codes ---------------------------------===//

#include "qfuse/Weights/FragmentPacker.h"

#include "llvm/Support/Endian.h"

using namespace qfuse;
namespace endian = llvm::support::endian;

FragmentPacker::FragmentPacker(const WeightLayout &layout)
    : fragments(layout), scheme(layout.scheme) {
  for (int64_t padded :
       llvm::seq(fragments.stepGroups * kFragmentStepGroupSize))
    sources.push_back(fragments.findK(padded).value_or(layout.k));
  for (int64_t lane : llvm::seq(kWarpLanes)) {
    for (int64_t pair : llvm::seq(kFragmentSteps * kPairsPerStep)) {
      int64_t k = pair / 2 * 8 + lane % 4 * 2;
      uint32_t lowBit = 0;
      for (auto [word, shift, width] : fragments.fields(pair)) {
        moves[lane / 4 * 2 + pair % 2].push_back(
            {k, fragments.locateWord(word, lane), lowBit, uint32_t(shift),
             (1U << width) - 1});
        lowBit += width;
      }
    }
  }
}

void FragmentPacker::pack(const Rows &rows, int64_t row, uint8_t *strip) const {
  int64_t k = fragments.cut.k;
  std::vector<uint32_t> codes(k + 1);
  if (scheme.isDense())
    for (int64_t index : llvm::seq(k))
      encodeFloats(scheme.floats, rows.values[row * k + index],
                   reinterpret_cast<uint8_t *>(&codes[index]));
  else
    std::copy_n(&rows.codes[row * k], k, codes.begin());

  for (int64_t index : llvm::seq(fragments.stepGroups)) {
    uint8_t *stepGroup =
        strip + fragments.stepGroupsOffset + index * fragments.stepGroupBytes();
    const int64_t *from = &sources[index * kFragmentStepGroupSize];
    for (const Move move : moves[row % kMmaChannels]) {
      uint32_t first = codes[from[move.k]] >> move.lowBit & move.mask;
      uint32_t second = codes[from[move.k + 1]] >> move.lowBit & move.mask;
      uint8_t *word = stepGroup + move.offset;
      endian::write32le(word, endian::read32le(word) | (first | second << 16)
                                                           << move.shift);
    }
  }
}

void FragmentPacker::unpack(const uint8_t *strip, int64_t channel,
                            Rows &rows) const {
  std::vector<uint32_t> codes(fragments.cut.k + 1);
  for (int64_t index : llvm::seq(fragments.stepGroups)) {
    const uint8_t *stepGroup =
        strip + fragments.stepGroupsOffset + index * fragments.stepGroupBytes();
    const int64_t *to = &sources[index * kFragmentStepGroupSize];
    for (const Move &move : moves[channel]) {
      uint32_t word = endian::read32le(stepGroup + move.offset) >> move.shift;
      codes[to[move.k]] |= (word & move.mask) << move.lowBit;
      codes[to[move.k + 1]] |= (word >> 16 & move.mask) << move.lowBit;
    }
  }
  codes.pop_back();
  if (!scheme.isDense())
    return llvm::append_range(rows.codes, codes);
  for (const uint32_t &bits : codes)
    decodeFloats(scheme.floats, reinterpret_cast<const uint8_t *>(&bits),
                 rows.values.emplace_back());
}
