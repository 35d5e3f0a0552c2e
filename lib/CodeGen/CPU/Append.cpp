//===- Append.cpp - Rounding a token into its page ------------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace qfuse;
using runtime::kPageTokens;

/// Adding this leaves a small float's nearest integer in its low bits.
static constexpr double kRounder = 3 << 22;

Value qfuse::turn(FloatBuilder &b, Value vector) {
  auto type = cast<VectorType>(vector.getType());
  int64_t count = type.getNumElements();
  for (int64_t bit = 1; bit < count; bit *= 2) {
    SmallVector<int64_t> partners;
    SmallVector<float> signs;
    for (int64_t lane : llvm::seq(count)) {
      partners.push_back(lane ^ bit);
      signs.push_back((lane & bit) != 0 ? -1 : 1);
    }
    vector =
        b.fma(vector, b.constant(DenseElementsAttr::get(type, ArrayRef(signs))),
              vector::ShuffleOp::create(b, vector, vector, partners));
  }
  return vector;
}

/// An infinite key could get the weight 0, but a NaN reaches the results.
static Value roundToHalves(FloatBuilder &b, Value x) {
  Value fits = b.isBelow(b.times(x, x), b.like(x, kF16Limit * kF16Limit));
  auto type = cast<VectorType>(x.getType());
  return b.bitcast(arith::TruncFOp::create(b, type.clone(b.getF16Type()),
                                           b.select(fits, x, b.like(x, NAN))),
                   b.getI16Type());
}

/// Stores the scale of a head that `read` gives in pieces of `count`, and calls
/// `store` with each piece's codes.
static void roundToBytes(FloatBuilder &b, int64_t size, int64_t count,
                         function_ref<Value(Value at)> read, Address scale,
                         function_ref<void(Value at, Value codes)> store) {
  // `poison` stays 0 unless an element is a NaN or an infinity.
  IndexBuilder::Values found(2, b.splat(b.floats(count), 0));
  b.loop(b.index(0), b.index(size), count, found, [&](Value at) {
    Value x = read(at), zero = b.like(x, 0);
    found[0] = b.atLeast(b.atLeast(found[0], x), b.minus(zero, x));
    found[1] = b.fma(x, zero, found[1]);
  });
  Value largest = b.largest(found[0]), poison = b.sum(found[1]);
  Value most = b.like(largest, 127);
  b.store(b.plus(b.over(largest, most), poison), scale);
  Value factor =
      b.broadcast(b.over(most, b.atLeast(largest, b.like(most, 1e-30))), count);
  b.loop(b.index(0), b.index(size), count, [&](Value at) {
    Value bits = b.bitcast(b.fma(read(at), factor, b.like(factor, kRounder)),
                           b.getI32Type());
    store(at, arith::TruncIOp::create(b, VectorType::get(count, b.getI8Type()),
                                      bits));
  });
}

void qfuse::generate(FloatBuilder &b, AppendOp op) {
  auto type = cast<CacheType>(op.getCache());
  runtime::CacheLayout layout = type.getGroup().layout;
  int64_t size = layout.headSize, bytes = layout.elementBytes;
  b.loop(b.index(0), b.index(type.getHeads()), 1, [&](Value head) {
    Address piece = b.advance({op.getPage()}, head, layout.pieceBytes());
    Address keys = b.advance(piece, op.getToken(), bytes);
    Address values =
        b.advance(piece + layout.valuesOffset(), op.getToken(), bytes * size);
    auto read = [&](Value row, Value at, int64_t count) {
      return b.read(row, b.add(b.mul(head, size), at), count);
    };
    auto storeKeys = [&](Value at, Value codes) {
      Address first = b.advance(keys, at, bytes * kPageTokens);
      for (int64_t lane : llvm::seq(widthOf(codes)))
        b.store(vector::ExtractOp::create(b, codes, lane),
                first + bytes * kPageTokens * lane);
    };
    auto storeValues = [&](Value at, Value codes) {
      b.store(codes, b.advance(values, at, bytes));
    };
    auto round = [&](Value x) { return bytes == 4 ? x : roundToHalves(b, x); };
    if (!layout.hasScales())
      return b.forEachVector(size, [&](Value at, int64_t count) {
        if (op.getValues())
          storeValues(at, round(read(op.getValues(), at, count)));
        storeKeys(at, round(read(op.getKeys(), at, count)));
      });
    int64_t count = countTurned(layout);
    Address scales = b.advance(piece, op.getToken(), 4);
    roundToBytes(
        b, size, count,
        [&](Value at) { return read(op.getValues(), at, count); },
        scales + layout.valueScalesOffset(), storeValues);
    roundToBytes(
        b, size, count,
        [&](Value at) { return turn(b, read(op.getKeys(), at, count)); },
        scales + layout.keyScalesOffset(), storeKeys);
  });
}
