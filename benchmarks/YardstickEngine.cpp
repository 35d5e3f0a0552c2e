//===- YardstickEngine.cpp - The hand-written kernels behind a C interface ===//
//
// harness/yardstick_engine.py builds this with them, for each instruction set.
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

/// Multiplies by each of `copies` matrices, which lie one after another.
void yardstickMatmuls(int bits, int n, int k, const yardstick::Line *packed,
                      int copies, const float *x, int rows, float *y) {
  size_t lines = yardstick::packedLines({bits, n, k});
  for (int copy = 0; copy < copies; ++copy)
    yardstick::matmul({bits, n, k}, packed + copy * lines, x, rows, y);
}
}
