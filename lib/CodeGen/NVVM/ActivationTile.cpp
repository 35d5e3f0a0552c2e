//===- ActivationTile.cpp - Rows through shared memory --------------------===//

#include "qfuse/CodeGen/NVVM/GpuKernels.h"

#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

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
  const FragmentLayout &fragments = plan.fragments;
  Blocking cut = fragments.cut;
  // The piece starts at `k`, and from `end` on it is padding.
  Value k = paddedK, end = b.index(cut.k);
  if (fragments.paddedGroup != cut.group && cut.group != cut.k) {
    Value start = b.mul(b.div(paddedK, fragments.paddedGroup), cut.group);
    k = b.add(start, b.rem(paddedK, fragments.paddedGroup));
    end = b.min(end, b.add(start, b.index(cut.group)));
  }
  Address line =
      b.advance({input}, b.min(b.add(firstRow, row), lastRow), 2 * cut.k);
  auto select = [&](Value condition, Value yes, Value no) -> Value {
    return arith::SelectOp::create(b, condition, yes, no);
  };

  if (alignsInput(plan.layout)) {
    Value from = k, bytes;
    // Warps that split K may overrun the last step group.
    if (cut.k != roundUp(fragments.stepGroups, plan.tile.unroll) *
                     kFragmentStepGroupSize) {
      Value isInside = b.less(k, end);
      from = select(isInside, k, b.index(0));
      bytes = select(isInside, b.index(kPieceBytes), b.index(0));
    }
    return b.copyAsync(to, b.advance(line, from, 2), bytes,
                       /*isReused=*/!plan.isStaged());
  }

  Values values;
  for (int64_t next : llvm::seq(kPieceSize)) {
    Value at = b.add(k, b.index(next)), isInside = b.less(at, end);
    Value value =
        b.loadElements(1, b.getI16Type(),
                       b.advance(line, select(isInside, at, b.index(0)), 2))
            .front();
    values.push_back(select(isInside, value, b.splat(b.getI16Type(), 0)));
  }
  b.storeElements(values, to);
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
    Value matrices = nvgpu::LdMatrixOp::create(
        b, VectorType::get({kMatrices, 4}, b.getI8Type()), from.buffer,
        b.indexOf(from), /*transpose=*/false, kMatrices);
    for (int64_t matrix : llvm::seq(kMatrices))
      pairs.push_back(b.asPair(vector::ExtractOp::create(b, matrices, matrix)));
  }
  if (plan.input == plan.operands)
    return pairs;
  for (Value &pair : pairs) {
    Value wide = arith::ExtFOp::create(b, VectorType::get(2, b.getF32Type()),
                                       b.asFloats(pair, plan.input));
    pair = b.asPair(arith::TruncFOp::create(
        b, VectorType::get(2, b.typeOf(plan.operands)), wide));
  }
  return pairs;
}
