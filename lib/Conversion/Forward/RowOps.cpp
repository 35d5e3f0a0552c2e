//===- RowOps.cpp - Vector code for one row -------------------------------===//

#include "qfuse/Conversion/Forward/ForwardKernels.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

static void forEachPiece(FloatBuilder &b, Value row, int64_t size,
                         function_ref<void(Value start)> body) {
  b.loop(b.index(0), b.index(widthOf(row)), size, body);
}

void qfuse::generate(FloatBuilder &b, RmsNormOp op) {
  int64_t size = widthOf(op.getGains()), lanes = b.isa.lanes;
  forEachPiece(b, op.getInput(), size, [&](Value start) {
    IndexBuilder::Values squares = {b.splat(b.floats(lanes), 0)};
    Value rest = b.splat(b.getF32Type(), 0);
    b.forEachVector(size, squares, [&](Value at, int64_t count) {
      Value x = b.read(op.getInput(), b.add(start, at), count);
      if (count == lanes)
        squares[0] = b.fma(x, x, squares[0]);
      else
        rest = b.sum(b.times(x, x));
    });
    Value total = b.plus(b.sum(squares[0]), rest);
    Value mean = b.over(total, b.like(total, double(size)));
    Value root =
        LLVM::SqrtOp::create(b, b.plus(mean, b.constant(op.getEpsilonAttr())));
    Value factor = b.over(b.like(root, 1), root);
    b.forEachVector(size, [&](Value at, int64_t count) {
      Value own = b.add(start, at), x = b.read(op.getInput(), own, count);
      x = b.times(x, b.broadcast(factor, count));
      b.write(b.times(x, b.read(op.getGains(), at, count)), op.getInto(), own);
    });
  });
}

static Value convertToFloats(FloatBuilder &b, Value integer, int64_t count) {
  return b.broadcast(arith::SIToFPOp::create(b, b.getF32Type(), integer),
                     count);
}

static Value stretch(FloatBuilder &b, RotationOp op, Value frequencies) {
  int64_t half = std::ssize(op.getFrequencies());
  Value extent = convertToFloats(
      b, arith::IndexCastOp::create(b, b.getI64Type(), op.getExtent()), 1);
  Value limit = b.like(extent, double(op.getLimitAttr().getInt()));
  Value excess = b.over(b.minus(b.atLeast(extent, limit), limit), limit);
  Value ratio =
      b.fma(excess, b.like(excess, op.getStretchAttr().getValueAsDouble()),
            b.like(excess, 1));
  auto powers = llvm::map_to_vector(llvm::seq(half), [&](int64_t index) {
    return -float(index) / float(half - 1);
  });
  Value exponents = b.times(b.broadcast(b.log(ratio), half),
                            b.constant(b.getF32VectorAttr(powers)));
  return b.times(frequencies, b.exp(exponents));
}

void qfuse::generate(FloatBuilder &b, RotationOp op) {
  int64_t half = std::ssize(op.getFrequencies());
  Value frequencies = b.constant(b.getF32VectorAttr(op.getFrequencies()));
  if (op.getStretch())
    frequencies = stretch(b, op, frequencies);
  Value position = memref::LoadOp::create(b, op.getPositions(), b.index(0));
  auto [cos, sin] =
      b.cosAndSin(b.times(convertToFloats(b, position, half), frequencies));
  Value scale = b.like(cos, op.getScaleAttr().getValueAsDouble());
  b.write(b.times(cos, scale), op.getInto(), b.index(0));
  b.write(b.times(sin, scale), op.getInto(), b.index(half));
}

void qfuse::generate(FloatBuilder &b, RotateOp op) {
  int64_t half = widthOf(op.getRotation()) / 2;
  forEachPiece(b, op.getInput(), 2 * half, [&](Value start) {
    b.forEachVector(half, [&](Value at, int64_t count) {
      Value low = b.add(start, at), high = b.add(low, b.index(half));
      Value cos = b.read(op.getRotation(), at, count);
      Value sin = b.read(op.getRotation(), b.add(at, b.index(half)), count);
      Value x = b.read(op.getInput(), low, count);
      Value y = b.read(op.getInput(), high, count);
      Value xCos = b.times(x, cos);
      b.write(b.minus(xCos, b.times(y, sin)), op.getInto(), low);
      b.write(b.fma(x, sin, b.times(y, cos)), op.getInto(), high);
    });
  });
}

void qfuse::generate(FloatBuilder &b, ColumnsOp op) {
  auto size = int64_t(op.getCount()), period = int64_t(op.getPeriod());
  b.loop(b.index(0), b.index(widthOf(op.getInput()) / period), 1,
         [&](Value run) {
           Value from = b.mul(run, period), to = b.mul(run, size);
           from = b.add(from, b.index(int64_t(op.getFirst())));
           b.forEachVector(size, [&](Value at, int64_t count) {
             Value x = b.read(op.getInput(), b.add(from, at), count);
             b.write(x, op.getInto(), b.add(to, at));
           });
         });
}

/// x * sigmoid(y), given -y.
static Value gate(FloatBuilder &b, Value x, Value negated) {
  Value odds = b.exp(b.noMoreThan(negated, b.like(x, 60)));
  return b.over(x, b.plus(odds, b.like(x, 1)));
}

static Value combine(FloatBuilder &b, Combiner kind, Value x, Value other) {
  switch (kind) {
  case Combiner::Add:
    return b.plus(x, other);
  case Combiner::Silu:
    return b.times(gate(b, x, arith::NegFOp::create(b, x)), other);
  case Combiner::Gelu: {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    double slope = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    Value factor =
        b.fma(b.times(x, x), b.like(x, 0.044715 * slope), b.like(x, slope));
    return b.times(gate(b, x, b.times(x, factor)), other);
  }
  case Combiner::Relu:
    return b.times(b.atLeast(x, b.like(x, 0)), other);
  }
  llvm_unreachable("an unknown combiner");
}

void qfuse::generate(FloatBuilder &b, CombineOp op) {
  auto cover = [&](Value begin, Value end, int64_t count) {
    b.loop(begin, end, count, [&](Value at) {
      Value x = b.read(op.getInput(), at, count);
      b.write(combine(b, op.getKind(), x, b.read(op.getOther(), at, count)),
              op.getInto(), at);
    });
  };
  Value size = memref::DimOp::create(b, op.getInput(), b.index(0));
  Value whole = b.sub(size, b.rem(size, b.isa.lanes));
  cover(b.index(0), whole, b.isa.lanes);
  cover(whole, size, 1);
}
