//===- Patches.cpp - An image's patches and their positions ---------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace qfuse;

/// The row for axis 1, or the column for axis 2. The class token's are 0.
static Value readCoordinate(FloatBuilder &b, Value coordinates, int64_t axis) {
  return arith::MaxSIOp::create(b, b.loadIndex(coordinates, b.index(axis)),
                                b.index(0));
}

void qfuse::generate(FloatBuilder &b, PatchesOp op) {
  auto size = int64_t(op.getSize()), frames = int64_t(op.getFrames());
  Value top = b.mul(readCoordinate(b, op.getCoordinates(), 1), size);
  Value left = b.mul(readCoordinate(b, op.getCoordinates(), 2), size);
  b.loop(b.index(0), b.index(3 * frames * size), 1, [&](Value line) {
    Value y = b.add(top, b.rem(line, size)),
          colour = b.div(line, frames * size);
    b.loop(b.index(0), b.index(size), 1, [&](Value x) {
      Value pixel = memref::LoadOp::create(
          b, op.getPixels(), ValueRange{y, b.add(left, x), colour});
      memref::StoreOp::create(b, pixel, op.getInto(),
                              b.add(b.mul(line, size), x));
    });
  });
}

namespace {
/// Along one axis: the table's entries before and after a patch, and how near
/// it is to each.
struct Neighbours {
  std::array<Value, 2> entries, weights;
};
} // namespace

template <typename Op>
static Neighbours findNeighbours(FloatBuilder &b, Op op, int64_t axis) {
  auto last = int64_t(op.getSide()) - 1;
  Value one = b.index(1), patches = axis == 1 ? op.getRows() : op.getColumns();
  Value steps = arith::MaxSIOp::create(b, b.sub(patches, one), one);
  Value stretched = b.mul(readCoordinate(b, op.getCoordinates(), axis), last);
  Value before = arith::DivUIOp::create(b, stretched, steps);
  Value rest = b.toFloat(arith::RemUIOp::create(b, stretched, steps));
  Value past = b.over(rest, b.toFloat(steps));
  return {{before, b.min(b.add(before, one), b.index(last))},
          {b.minus(b.like(past, 1), past), past}};
}

void qfuse::generate(FloatBuilder &b, CornersOp op) {
  Neighbours y = findNeighbours(b, op, 1), x = findNeighbours(b, op, 2);
  Value isClass =
      b.less(b.loadIndex(op.getCoordinates(), b.index(1)), b.index(0));
  Value first = b.select(isClass, b.index(0), b.index(op.getClassToken()));
  for (int64_t corner : llvm::seq(4)) {
    Value row =
        b.add(first, b.mul(y.entries[corner / 2], int64_t(op.getSide())));
    b.storeIndex(b.add(row, x.entries[corner % 2]), op.getInto(),
                 b.index(corner));
  }
}

void qfuse::generate(FloatBuilder &b, NearnessOp op) {
  Neighbours y = findNeighbours(b, op, 1), x = findNeighbours(b, op, 2);
  for (int64_t corner : llvm::seq(4))
    memref::StoreOp::create(
        b, b.times(y.weights[corner / 2], x.weights[corner % 2]), op.getInto(),
        b.index(corner));
}
