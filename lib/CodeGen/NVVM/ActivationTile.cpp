//===- ActivationTile.cpp - Rows through shared memory --------------------===//

#include "qfuse/CodeGen/NVVM/StepGroupProduct.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

static constexpr int64_t kPieces = kFragmentStepGroupSize / kPieceSize;

Address ActivationTile::locate(Address stepGroup, Value row, Value piece) {
  Value swizzled = arith::XOrIOp::create(b, piece, b.rem(row, kPieces));
  return b.advance(b.advance(stepGroup, row, kPieces * kPieceBytes), swizzled,
                   kPieceBytes);
}

void ActivationTile::copyPiece(Address to, Value row, Value paddedK) {
  if (!product.locateInput || !alignsInput(plan.layout)) {
    Values x = product.readInputs(row, paddedK, kPieceSize), pairs;
    for (int64_t first = 0; first < kPieceSize; first += 2)
      pairs.push_back(b.packPair(x[first], x[first + 1], plan.input.floats));
    return b.put(pairs, to);
  }
  auto [k, end] = product.findK(paddedK);
  Value bytes;
  // Warps that split K may overrun the last step group.
  if (plan.layout.k != roundUp(plan.fragments.stepGroups, plan.tile.unroll) *
                           kFragmentStepGroupSize) {
    Value isInside = b.less(k, end);
    k = b.select(isInside, k, b.index(0));
    bytes = b.select(isInside, b.word(kPieceBytes), b.word(0));
  }
  m.copyAsync(to, b.advance(product.locateInput(product.clampRow(row)), k, 2),
              bytes, /*isReused=*/!plan.isStaged());
}

void ActivationTile::copy(Address to, Value first, int64_t count, Value thread,
                          int64_t threads) {
  // Eight threads take a "line", one step group of one row. Lines go by row
  // first, so that a thread has few rows, and reaches their step groups by
  // constants.
  int64_t rows = plan.tile.rows, lines = count * rows,
          atOnce = threads / kPieces;
  Value piece = b.rem(thread, kPieces), line = b.div(thread, kPieces);
  for (int64_t done = 0; done < lines; done += atOnce) {
    auto copyOne = [&] {
      Value row = b.add(b.rem(line, rows), b.index(done % rows));
      Value stepGroup = b.add(b.div(line, rows), b.index(done / rows));
      Address target =
          locate(b.advance(to, stepGroup, plan.activationBytes()), row, piece);
      Value start = b.mul(b.add(first, stepGroup), kFragmentStepGroupSize);
      copyPiece(target, row, b.add(start, b.mul(piece, kPieceSize)));
    };
    if (atOnce <= lines)
      copyOne();
    else
      b.when(b.less(line, b.index(lines)), copyOne);
  }
}

Values ActivationTile::load(Address stepGroup, int64_t rowTile) {
  // Each eight lanes address the rows of one of four matrices, or pieces.
  constexpr int64_t kMatrices = 4;
  Value row = b.rem(b.lane, std::min(kMmaRows, plan.tile.rows));
  Address rows = stepGroup + rowTile * kMmaRows * kPieces * kPieceBytes;
  Values pairs;
  for (int64_t first = 0; first < kPieces; first += kMatrices) {
    Address from =
        locate(rows, row, b.add(b.div(b.lane, kMmaRows), b.index(first)));
    pairs.append(m.loadMatrices(from));
  }
  if (plan.input.floats == plan.operands)
    return pairs;
  for (Value &pair : pairs) {
    Value wide = arith::ExtFOp::create(b, VectorType::get(2, b.getF32Type()),
                                       m.asFloats(pair, plan.input.floats));
    pair = m.asPair(arith::TruncFOp::create(
        b, VectorType::get(2, m.typeOf(plan.operands)), wide));
  }
  return pairs;
}
