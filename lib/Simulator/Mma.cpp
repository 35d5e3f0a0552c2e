//===- Mma.cpp - The simulated tensor core --------------------------------===//

#include "qfuse/Simulator/Device.h"
#include "qfuse/Simulator/Fragments.h"

#include <algorithm>
#include <bit>
#include <cmath>

using namespace qfuse::simulator;

static std::vector<float> tabulateF16() {
  std::vector<float> table;
  for (int bits = 0; bits <= UINT16_MAX; ++bits) {
    int exponent = bits >> 10 & 31, mantissa = bits & 1023;
    float size = exponent == 0 ? std::ldexp(float(mantissa), -24)
                 : exponent != 31
                     ? std::ldexp(float(1024 + mantissa), exponent - 25)
                 : mantissa == 0 ? INFINITY
                                 : NAN;
    table.push_back(bits >> 15 ? -size : size);
  }
  return table;
}

void qfuse::simulator::multiplyMatrices(std::span<uint64_t *const, 32> lanes,
                                        bool isBf16) {
  static const std::vector<float> kF16 = tabulateF16();
  auto decode = [&](const uint64_t *registers, int value) {
    uint32_t bits = registers[value / 2] >> value % 2 * 16 & 0xffff;
    return isBf16 ? std::bit_cast<float>(bits << 16) : kF16[bits];
  };

  // Each lane has four registers of A, two of B and four of C.
  float a[16][16], b[16][8], c[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; value < 8; ++value) {
      auto [row, column] = locateInA(lane, value);
      a[row][column] = decode(lanes[lane], value);
    }
    for (int value = 0; value < 4; ++value) {
      Coordinates inB = locateInB(lane, value), inC = locateInC(lane, value);
      b[inB.row][inB.column] = decode(lanes[lane] + 4, value);
      c[inC.row][inC.column] =
          std::bit_cast<float>(uint32_t(lanes[lane][6 + value]));
    }
  }
  for (int row = 0; row < 16; ++row)
    for (int k = 0; k < 16; ++k)
      for (int column = 0; column < 8; ++column)
        c[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; value < 4; ++value) {
      auto [row, column] = locateInC(lane, value);
      lanes[lane][value] = std::bit_cast<uint32_t>(c[row][column]);
    }
  }
}

// From the PTX manual's "Shared Memory Matrix Layout", for B with k innermost.
// Registers of A and of each eight columns of D are as those of mma.sync.
std::string qfuse::simulator::multiplyByDescriptor(
    std::span<uint64_t *const, 32> lanes, bool isBf16,
    const std::function<uint16_t(uint64_t)> &read) {
  uint64_t columns = lanes[0][0], descriptor = lanes[0][kWgmmaOperands - 1];
  uint64_t start = (descriptor & 0x3fff) << 4,
           stride = (descriptor >> 32 & 0x3fff) << 4;
  if (descriptor >> 46 != 1 << 16 || start % 1024 >= 128)
    return "gave wgmma no aligned matrix with a swizzle of 128 bytes";
  uint64_t operands[32][10], sums[32][kMaxValues];
  uint64_t *pointers[32];
  for (uint64_t tile = 0; tile < columns / 8; ++tile) {
    for (int lane = 0; lane < 32; ++lane) {
      uint64_t *own = pointers[lane] = operands[lane];
      std::copy_n(lanes[lane] + 1, 4, own);
      own[4] = own[5] = 0;
      for (int value = 0; value < 4; ++value) {
        auto [k, column] = locateInB(lane, value);
        uint64_t address = start + tile * stride + 128 * column + 2 * k;
        own[4 + value / 2] |= uint64_t(read(address ^ (address >> 3 & 0x70)))
                              << value % 2 * 16;
      }
      std::copy_n(lanes[lane] + kWgmmaOperands + 4 * tile, 4, own + 6);
    }
    multiplyMatrices(pointers, isBf16);
    for (int lane = 0; lane < 32; ++lane)
      std::copy_n(operands[lane], 4, sums[lane] + 4 * tile);
  }
  for (int lane = 0; lane < 32; ++lane)
    std::copy_n(sums[lane], columns / 2, lanes[lane]);
  return "";
}
