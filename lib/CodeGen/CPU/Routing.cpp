//===- Routing.cpp - Choosing and mixing experts --------------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

void qfuse::generate(FloatBuilder &b, SoftmaxOp op) {
  int64_t size = widthOf(op.getInput());
  Values top = {b.splat(b.getF32Type(), std::numeric_limits<float>::lowest())};
  b.loop(b.index(0), b.index(size), 1, top, [&](Value at) {
    top[0] = b.atLeast(top[0], memref::LoadOp::create(b, op.getInput(), at));
  });
  Value total = b.sumOver(size, [&](Value at, int64_t count) {
    Value x = b.read(op.getInput(), at, count);
    x = b.exp(b.minus(x, b.broadcast(top[0], count)));
    b.write(x, op.getInto(), at);
    return x;
  });
  b.forEachVector(size, [&](Value at, int64_t count) {
    Value x = b.read(op.getInto(), at, count);
    b.write(b.over(x, b.broadcast(total, count)), op.getInto(), at);
  });
}

// Each column has a distinct integer "rank", which has its score above and its
// place below. So NaN cannot confuse the search, and each round just takes the
// highest rank under the last.
void qfuse::generate(FloatBuilder &b, TopKOp op) {
  Type i32 = b.getI32Type(), i64 = b.getI64Type();
  Value last = b.index(widthOf(op.getScores()) - 1);
  auto getRank = [&](Value column) -> Value {
    Value bits = arith::BitcastOp::create(
        b, i32, memref::LoadOp::create(b, op.getScores(), column));
    // Negative floats are in the opposite order of their bits.
    Value flipped = arith::XOrIOp::create(b, bits, b.splat(i32, INT32_MAX));
    bits = b.select(b.less(bits, b.splat(i32, 0)), flipped, bits);
    Value above = arith::ShLIOp::create(b, arith::ExtSIOp::create(b, i64, bits),
                                        b.splat(i64, 32));
    return b.add(above,
                 arith::IndexCastOp::create(b, i64, b.sub(last, column)));
  };

  Value lowest = b.constant(b.getI64IntegerAttr(INT64_MIN));
  Values bound = {b.constant(b.getI64IntegerAttr(INT64_MAX))};
  b.loop(b.index(0), b.index(widthOf(op.getInto())), 1, bound,
         [&](Value round) {
           Values best = {lowest};
           b.loop(b.index(0), b.index(widthOf(op.getScores())), 1, best,
                  [&](Value column) {
                    Value rank = getRank(column);
                    best[0] = arith::MaxSIOp::create(
                        b, best[0],
                        b.select(b.less(rank, bound[0]), rank, lowest));
                  });
           bound[0] = best[0];
           Value place = arith::IndexCastOp::create(
               b, b.getIndexType(), arith::TruncIOp::create(b, i32, best[0]));
           b.storeIndex(b.sub(last, place), op.getInto(), round);
         });
}

void qfuse::generate(FloatBuilder &b, PickOp op) {
  Value count = b.index(widthOf(op.getColumns()));
  auto readScore = [&](Value at) -> Value {
    return memref::LoadOp::create(b, op.getScores(),
                                  b.loadIndex(op.getColumns(), at));
  };
  Value factor = b.constant(op.getScaleAttr());
  if (op.getNormalize()) {
    Values total = {b.like(factor, PickOp::kEpsilon)};
    b.loop(b.index(0), count, 1, total,
           [&](Value at) { total[0] = b.plus(total[0], readScore(at)); });
    factor = b.over(factor, total[0]);
  }
  b.loop(b.index(0), count, 1, [&](Value at) {
    memref::StoreOp::create(b, b.times(readScore(at), factor), op.getInto(),
                            at);
  });
}

void qfuse::generate(FloatBuilder &b, MixOp op) {
  int64_t size = widthOf(op.getInto());
  b.forEachVector(size, [&](Value at, int64_t count) {
    Values sum = {b.splat(b.floats(count), 0)};
    b.loop(b.index(0), b.index(widthOf(op.getWeights())), 1, sum,
           [&](Value piece) {
             Value x =
                 b.read(op.getPieces(), b.add(b.mul(piece, size), at), count);
             Value weight = memref::LoadOp::create(b, op.getWeights(), piece);
             sum[0] = b.fma(x, b.broadcast(weight, count), sum[0]);
           });
    b.write(sum[0], op.getInto(), at);
  });
}
