//===- RowOps.cpp - Vector code for one row -------------------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace qfuse;

static void forEachPiece(FloatBuilder &b, Value row, int64_t size,
                         function_ref<void(Value start)> body) {
  b.loop(b.index(0), b.index(widthOf(row)), size, body);
}

static void copy(FloatBuilder &b, Value input, Value from, Value into, Value to,
                 int64_t size) {
  b.forEachVector(size, [&](Value at, int64_t count) {
    Value x = b.read(input, b.add(from, at), count);
    b.write(x, into, b.add(to, at));
  });
}

/// With `biases`, each piece is centred first.
template <typename Op>
static void normalize(FloatBuilder &b, Op op, Value biases) {
  int64_t size = widthOf(op.getGains());
  forEachPiece(b, op.getInput(), size, [&](Value start) {
    Value centre;
    auto read = [&](Value at, int64_t count) {
      Value x = b.read(op.getInput(), b.add(start, at), count);
      return centre ? b.minus(x, b.broadcast(centre, count)) : x;
    };
    auto average = [&](function_ref<Value(Value, int64_t)> term) {
      Value total = b.sumOver(size, term);
      return b.over(total, b.like(total, double(size)));
    };
    if (biases)
      centre = average(read);
    Value variance = average([&](Value at, int64_t count) {
      Value x = read(at, count);
      return b.times(x, x);
    });
    Value factor =
        b.invertRoot(b.plus(variance, b.constant(op.getEpsilonAttr())));
    b.forEachVector(size, [&](Value at, int64_t count) {
      Value x = read(at, count);
      x = b.times(x, b.broadcast(factor, count));
      x = b.times(x, b.read(op.getGains(), at, count));
      if (biases)
        x = b.plus(x, b.read(biases, at, count));
      b.write(x, op.getInto(), b.add(start, at));
    });
  });
}

void qfuse::generate(FloatBuilder &b, RmsNormOp op) {
  normalize(b, op, nullptr);
}

void qfuse::generate(FloatBuilder &b, LayerNormOp op) {
  normalize(b, op, op.getBiases());
}

static Value stretch(FloatBuilder &b, RotationOp op, Value frequencies) {
  int64_t half = std::ssize(op.getFrequencies());
  Value extent = b.broadcast(b.toFloat(op.getExtent()), 1);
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
  SmallVector<int64_t> axes(half);
  llvm::copy(op.getAxes().value_or(ArrayRef<int32_t>()), axes.begin());
  int64_t count = widthOf(op.getPositions());
  Value positions = arith::SIToFPOp::create(
      b, b.floats(count),
      vector::LoadOp::create(b, VectorType::get(count, b.getI32Type()),
                             op.getPositions(), b.index(0)));
  positions = vector::ShuffleOp::create(b, positions, positions, axes);
  auto [cos, sin] = b.cosAndSin(b.times(positions, frequencies));
  Value scale = b.like(cos, op.getScaleAttr().getValueAsDouble());
  b.write(b.times(cos, scale), op.getInto(), b.index(0));
  b.write(b.times(sin, scale), op.getInto(), b.index(half));
}

void qfuse::generate(FloatBuilder &b, RotateOp op) {
  int64_t half = widthOf(op.getRotation()) / 2;
  auto size = int64_t(op.getHeadSize());
  forEachPiece(b, op.getInput(), size, [&](Value start) {
    Value rest = b.add(start, b.index(2 * half));
    copy(b, op.getInput(), rest, op.getInto(), rest, size - 2 * half);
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
           copy(b, op.getInput(), from, op.getInto(), to, size);
         });
}

void qfuse::generate(FloatBuilder &b, RepeatOp op) {
  int64_t width = widthOf(op.getInput()), size = widthOf(op.getInto()) / width;
  b.loop(b.index(0), b.index(width), 1, [&](Value column) {
    Value x = memref::LoadOp::create(b, op.getInput(), column);
    Value start = b.mul(column, size);
    b.forEachVector(size, [&](Value at, int64_t count) {
      b.write(b.broadcast(x, count), op.getInto(), b.add(start, at));
    });
  });
}

void qfuse::generate(FloatBuilder &b, MaskOp op) {
  int64_t size = widthOf(op.getInto());
  Value flag = memref::LoadOp::create(b, op.getFlags(), b.index(0));
  b.branch(
      arith::CmpIOp::create(b, arith::CmpIPredicate::ne, flag, b.like(flag, 0)),
      [&] {
        copy(b, op.getInput(), b.index(0), op.getInto(), b.index(0), size);
      },
      [&] {
        b.forEachVector(size, [&](Value at, int64_t count) {
          b.write(b.splat(b.floats(count), 0), op.getInto(), at);
        });
      });
}
