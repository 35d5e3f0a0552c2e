//===- GgufBlocks.cpp - The quantized types of GGUF -----------------------===//
//
// Each type is a scheme, and a function that unpacks one of its blocks.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Formats/GgufBlocks.h"

#include "llvm/Support/Endian.h"

using namespace qfuse;
using llvm::support::endian::read16le;
using llvm::support::endian::read32le;
using Block = const uint8_t *;

static float readHalf(Block bytes) {
  float value = 0;
  decodeFloats(FloatKind::F16, bytes, value);
  return value;
}

/// Field `index` of `Bits` bits. Each `Run` bytes hold so many consecutive
/// fields in their lowest bits, the next ones above those, and so on.
template <int Bits, int Run = 1>
static int getField(Block bytes, int index) {
  constexpr int kPerByte = 8 / Bits;
  return bytes[index / (Run * kPerByte) * Run + index % Run] >>
             index / Run % kPerByte * Bits &
         ((1 << Bits) - 1);
}

template <typename Element, typename Function>
static void tabulate(Element *into, int count, Function element) {
  for (int index = 0; index < count; ++index)
    into[index] = Element(element(index));
}

//===----------------------------------------------------------------------===//
// One level
//===----------------------------------------------------------------------===//

/// Q4_0 to Q5_1, and IQ4_NL: a scale, any bias, any fifth bits, and nibbles.
template <int Bits, bool HasBias>
static void unpackNibbles(Block block, const Unpacked &into) {
  *into.scales = readHalf(block);
  if (HasBias)
    *into.offsets = readHalf(block + 2);
  Block high = block + (HasBias ? 4 : 2), low = high + 4 * (Bits - 4);
  tabulate(into.codes, 32, [&](int k) {
    return getField<4, 16>(low, k) |
           (Bits == 5 ? getField<1>(high, k) << 4 : 0);
  });
}

static void unpackQ80(Block block, const Unpacked &into) {
  *into.scales = readHalf(block);
  tabulate(into.codes, 32, [&](int k) { return block[2 + k] ^ 0x80; });
}

static void unpackQ10(Block block, const Unpacked &into) {
  *into.scales = readHalf(block);
  tabulate(into.codes, 128, [&](int k) { return getField<1>(block + 2, k); });
}

// The next three mean d * (q - 1), which is -d * ((3 - q) - 2).
static void unpackQ20(Block block, const Unpacked &into) {
  *into.scales = -readHalf(block);
  tabulate(into.codes, 64,
           [&](int k) { return 3 - getField<2>(block + 2, k); });
}

static void unpackTq20(Block block, const Unpacked &into) {
  *into.scales = -readHalf(block + 64);
  tabulate(into.codes, 256,
           [&](int k) { return 3 - getField<2, 32>(block, k); });
}

/// A byte is a fraction whose first five digits in base 3 are the codes.
static void unpackTq10(Block block, const Unpacked &into) {
  *into.scales = -readHalf(block + 52);
  uint8_t *next = into.codes;
  for (auto [first, run, digits] :
       {std::array{0, 32, 5}, {32, 16, 5}, {48, 4, 4}})
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3)
      for (int byte = first; byte < first + run; ++byte)
        *next++ = 3 - (uint8_t(block[byte] * power) * 3 >> 8);
}

static void unpackMxfp4(Block block, const Unpacked &into) {
  decodeFloats(FloatKind::E8M0, block, *into.scales);
  tabulate(into.codes, 32,
           [&](int k) { return getField<4, 16>(block + 1, k); });
}

/// ggml takes the NaN among its scales for 0.
static void unpackNvfp4(Block block, const Unpacked &into) {
  uint8_t scales[4];
  tabulate(scales, 4, [&](int group) {
    return block[group] == 0x7f ? 0 : block[group] & 0x7f;
  });
  decodeFloats(FloatKind::E4M3, scales, {into.scales, 4});
  tabulate(into.codes, 64, [&](int k) { return getField<4, 8>(block + 4, k); });
}

static void unpackFp8(Block block, const Unpacked &into) {
  *into.scales = 1;
  *into.codes = *block;
}

//===----------------------------------------------------------------------===//
// Two levels
//===----------------------------------------------------------------------===//

static void unpackQ2K(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block + 80);
  *into.outerOffset = -readHalf(block + 82);
  tabulate(into.scales, 16, [&](int group) { return block[group] & 0xf; });
  tabulate(into.offsets, 16, [&](int group) { return block[group] >> 4; });
  tabulate(into.codes, 256,
           [&](int k) { return getField<2, 32>(block + 16, k); });
}

static void unpackQ3K(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block + 108);
  tabulate(into.scales, 16, [&](int group) {
    return (getField<4, 8>(block + 96, group) |
            getField<2, 4>(block + 104, group) << 4) -
           32;
  });
  tabulate(into.codes, 256, [&](int k) {
    return getField<2, 32>(block + 32, k) | getField<1, 32>(block, k) << 2;
  });
}

/// Q4_K and Q5_K. The last four inner integers have their top two bits above
/// the first four, and their nibbles together.
template <int Bits>
static void unpackAffineK(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block);
  *into.outerOffset = -readHalf(block + 2);
  for (int which : {0, 1})
    tabulate(which ? into.offsets : into.scales, 8, [&](int group) {
      int first = block[4 + 4 * which + group % 4];
      return group < 4
                 ? first & 0x3f
                 : (block[8 + group] >> 4 * which & 0xf) | first >> 6 << 4;
    });
  Block high = block + 16, low = high + 32 * (Bits - 4);
  tabulate(into.codes, 256, [&](int k) {
    return getField<4, 32>(low, k) |
           (Bits == 5 ? getField<1, 32>(high, k) << 4 : 0);
  });
}

static void unpackQ6K(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block + 208);
  tabulate(into.scales, 16,
           [&](int group) { return int8_t(block[192 + group]); });
  tabulate(into.codes, 256, [&](int k) {
    return getField<4, 64>(block, k) | getField<2, 32>(block + 128, k) << 4;
  });
}

static void unpackIq4Xs(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block);
  tabulate(into.scales, 8, [&](int group) {
    return (getField<4>(block + 4, group) | getField<2>(block + 2, group)
                                                << 4) -
           32;
  });
  tabulate(into.codes, 256,
           [&](int k) { return getField<4, 16>(block + 8, k); });
}

//===----------------------------------------------------------------------===//
// Grids
//===----------------------------------------------------------------------===//
// Each eight weights are a point of a grid, or two, and a sign for each. A
// stored s stands for the inner integer 2s + 1.

/// The eighth makes the number of negative ones even.
static unsigned completeSigns(unsigned bits) {
  bits &= 0x7f;
  return bits | llvm::popcount(bits) % 2 << 7;
}

static void putPoint(const Unpacked &into, int eight, Grid grid, unsigned index,
                     unsigned signs) {
  const GridPoint &point = findPoint(grid, index);
  tabulate(into.codes + 8 * eight, 8,
           [&](int k) { return point[k] | (signs >> k & 1) << 2; });
}

template <typename Index>
static void putTwoPoints(const Unpacked &into, int eight, Grid grid,
                         Index index, unsigned signs) {
  tabulate(into.codes + 8 * eight, 8, [&](int k) {
    return findPoint(grid, index(2 * eight + k / 4))[k % 4] | (signs >> k & 1)
                                                                  << 3;
  });
}

static void unpackIq2Xxs(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block) / 8;
  for (int eight = 0; eight < 32; ++eight) {
    Block group = block + 2 + eight / 4 * 8;
    uint32_t word = read32le(group + 4);
    into.scales[eight / 4] = float(2 * (word >> 28) + 1);
    putPoint(into, eight, Grid::Iq2Xxs, group[eight % 4],
             completeSigns(word >> eight % 4 * 7));
  }
}

static void unpackIq2Xs(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block) / 8;
  tabulate(into.scales, 16,
           [&](int group) { return 2 * getField<4>(block + 66, group) + 1; });
  for (int eight = 0; eight < 32; ++eight) {
    unsigned word = read16le(block + 2 + 2 * eight);
    putPoint(into, eight, Grid::Iq2Xs, word & 0x1ff, completeSigns(word >> 9));
  }
}

static void unpackIq2S(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block) / 8;
  tabulate(into.scales, 16,
           [&](int group) { return 2 * getField<4>(block + 74, group) + 1; });
  for (int eight = 0; eight < 32; ++eight)
    putPoint(into, eight, Grid::Iq2S,
             block[2 + eight] | getField<2>(block + 66, eight) << 8,
             block[34 + eight]);
}

static void unpackIq3Xxs(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block) / 4;
  for (int eight = 0; eight < 32; ++eight) {
    uint32_t word = read32le(block + 66 + eight / 4 * 4);
    into.scales[eight / 4] = float(2 * (word >> 28) + 1);
    putTwoPoints(
        into, eight, Grid::Iq3Xxs, [&](int four) { return block[2 + four]; },
        completeSigns(word >> eight % 4 * 7));
  }
}

static void unpackIq3S(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block);
  tabulate(into.scales, 8,
           [&](int group) { return 2 * getField<4>(block + 106, group) + 1; });
  auto index = [&](int four) {
    return block[2 + four] | getField<1>(block + 66, four) << 8;
  };
  for (int eight = 0; eight < 32; ++eight)
    putTwoPoints(into, eight, Grid::Iq3S, index, block[74 + eight]);
}

// IQ1's sign is that of an eighth, which is added to each of a point's values.
static void unpackIq1S(Block block, const Unpacked &into) {
  *into.outerScale = readHalf(block) / 8;
  for (int eight = 0; eight < 32; ++eight) {
    unsigned word = read16le(block + 34 + eight / 4 * 2);
    into.scales[eight / 4] = float(2 * (word >> 12 & 7) + 1);
    putPoint(into, eight, Grid::Iq1,
             block[2 + eight] | (word >> eight % 4 * 3 & 7) << 8,
             word >> 15 ? 0xff : 0);
  }
}

/// The outer scale is the top nibbles of the four words of inner ones.
static void unpackIq1M(Block block, const Unpacked &into) {
  uint8_t half[] = {uint8_t(block[49] >> 4 | (block[51] & 0xf0)),
                    uint8_t(block[53] >> 4 | (block[55] & 0xf0))};
  *into.outerScale = readHalf(half) / 8;
  tabulate(into.scales, 16, [&](int group) {
    return 2 * (read16le(block + 48 + group / 4 * 2) >> group % 4 * 3 & 7) + 1;
  });
  for (int eight = 0; eight < 32; ++eight) {
    int more = getField<4>(block + 32, eight);
    putPoint(into, eight, Grid::Iq1, block[eight] | (more & 7) << 8,
             more >> 3 ? 0xff : 0);
  }
}

static constexpr auto kNone = OffsetKind::None, kBias = OffsetKind::Bias;
static constexpr auto kF16 = FloatKind::F16, kF32 = FloatKind::F32;
static constexpr Levels kBytesIn256 = {256, 8};

// An eighth of an f16 may be no f16, so the grids' outer scales are f32.
static constexpr BlockFormat kBlockFormats[] = {
    {"Q4_0", {4, 32, kNone, kF16}, unpackNibbles<4, false>},
    {"Q4_1", {4, 32, kBias, kF16}, unpackNibbles<4, true>},
    {"Q5_0", {5, 32, kNone, kF16}, unpackNibbles<5, false>},
    {"Q5_1", {5, 32, kBias, kF16}, unpackNibbles<5, true>},
    {"Q8_0", {8, 32, kNone, kF16}, unpackQ80},
    {"Q1_0", {1, 128, kNone, kF16, kSigns}, unpackQ10},
    {"Q2_0", {2, 64, kNone, kF16}, unpackQ20},
    {"TQ1_0", {2, 256, kNone, kF16}, unpackTq10},
    {"TQ2_0", {2, 256, kNone, kF16}, unpackTq20},
    {"MXFP4", {4, 32, kNone, FloatKind::E8M0, kE2M1}, unpackMxfp4},
    {"NVFP4", {4, 16, kNone, FloatKind::E4M3, kE2M1}, unpackNvfp4},
    {"F8_E4M3", {8, kPerChannel, kNone, kF32, kE4M3}, unpackFp8},
    {"IQ4_NL", {4, 32, kNone, kF16, kIq4}, unpackNibbles<4, false>},
    {"IQ4_XS", {4, 32, kNone, kF16, kIq4, {}, kBytesIn256}, unpackIq4Xs},
    {"Q2_K", {2, 16, kBias, kF16, {}, {}, {256, 4}}, unpackQ2K},
    {"Q3_K", {3, 16, kNone, kF16, {}, {}, kBytesIn256}, unpackQ3K},
    {"Q4_K", {4, 32, kBias, kF16, {}, {}, kBytesIn256}, unpackAffineK<4>},
    {"Q5_K", {5, 32, kBias, kF16, {}, {}, kBytesIn256}, unpackAffineK<5>},
    {"Q6_K", {6, 16, kNone, kF16, {}, {}, kBytesIn256}, unpackQ6K},
    {"IQ1_S", {3, 32, kNone, kF32, kIq1, {}, kBytesIn256}, unpackIq1S},
    {"IQ1_M", {3, 16, kNone, kF32, kIq1, {}, kBytesIn256}, unpackIq1M},
    {"IQ2_XXS", {3, 32, kNone, kF32, kIq2, {}, kBytesIn256}, unpackIq2Xxs},
    {"IQ2_XS", {3, 16, kNone, kF32, kIq2, {}, kBytesIn256}, unpackIq2Xs},
    {"IQ2_S", {3, 16, kNone, kF32, kIq2, {}, kBytesIn256}, unpackIq2S},
    {"IQ3_XXS", {4, 32, kNone, kF32, kIq3Xxs, {}, kBytesIn256}, unpackIq3Xxs},
    {"IQ3_S", {4, 32, kNone, kF32, kIq3S, {}, kBytesIn256}, unpackIq3S}};

const BlockFormat *qfuse::findBlockFormat(StringRef dtype) {
  const BlockFormat *format =
      std::ranges::find(kBlockFormats, dtype, &BlockFormat::name);
  return format == std::end(kBlockFormats) ? nullptr : format;
}
