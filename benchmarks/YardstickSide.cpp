//===- YardstickSide.cpp - The hand-written kernels behind a C interface --===//
//
// yardstick.sh builds this with them, once for each instruction set.
//
//===----------------------------------------------------------------------===//

#include "yardstick.h"

extern "C" {

size_t yardstickBytes(int bits, int n, int k) {
  return yardstick::packedLines({bits, n, k}) * sizeof(yardstick::Line);
}

void yardstickPack(int bits, int n, int k, const uint8_t *codes,
                   const _Float16 *scales, const _Float16 *biases,
                   yardstick::Line *packed) {
  yardstick::pack({bits, n, k}, codes, scales, biases, packed);
}

void yardstickMatmul(int bits, int n, int k, const yardstick::Line *packed,
                     const float *x, int rows, float *y) {
  yardstick::matmul({bits, n, k}, packed, x, rows, y);
}
}
