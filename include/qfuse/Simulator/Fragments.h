//===- Fragments.h - Which lane holds which element -----------------------===//
//
// From the PTX manual's "Matrix Fragments for mma.m16n8k16 with floating point
// type". A lane's values count through its registers, low half first.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_SIMULATOR_FRAGMENTS_H
#define QFUSE_SIMULATOR_FRAGMENTS_H

namespace qfuse::simulator {

struct Coordinates {
  int row, column;
};

/// The 16 x 16 operand: 8 values.
constexpr Coordinates locateInA(int lane, int value) {
  int group = lane >> 2, member = lane % 4;
  bool isUpper = value < 2 || (value >= 4 && value < 6);
  return {isUpper ? group : group + 8,
          member * 2 + (value & 1) + (value < 4 ? 0 : 8)};
}

/// The 16 x 8 operand: 4 values.
constexpr Coordinates locateInB(int lane, int value) {
  int group = lane >> 2, member = lane % 4;
  return {member * 2 + (value & 1) + (value < 2 ? 0 : 8), group};
}

/// The 16 x 8 sums: 4 values.
constexpr Coordinates locateInC(int lane, int value) {
  int group = lane >> 2, member = lane % 4;
  return {value < 2 ? group : group + 8, member * 2 + (value & 1)};
}

/// ldmatrix gives `lane`, as its register `matrix`, the 4 bytes at `offset`
/// from the address that `addressLane` supplies.
struct MatrixSource {
  int addressLane, offset;
};
constexpr MatrixSource locateInMatrices(int lane, int matrix) {
  return {8 * matrix + lane / 4, lane % 4 * 4};
}

} // namespace qfuse::simulator

#endif // QFUSE_SIMULATOR_FRAGMENTS_H
