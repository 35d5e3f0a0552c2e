//===- Mma.cpp - The simulated tensor core --------------------------------===//

#include "qfuse/Simulator/Device.h"
#include "qfuse/Simulator/Fragments.h"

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
