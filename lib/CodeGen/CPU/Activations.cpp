//===- Activations.cpp - Functions of single values -----------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

static Value negate(FloatBuilder &b, Value x) {
  return arith::NegFOp::create(b, x);
}

static Value getMagnitude(FloatBuilder &b, Value x) {
  return b.atLeast(x, negate(b, x));
}

static Value expOfAny(FloatBuilder &b, Value x) {
  return b.exp(b.noMoreThan(x, b.like(x, 60)));
}

/// x * sigmoid(y), given -y.
static Value gate(FloatBuilder &b, Value x, Value negated) {
  return b.over(x, b.plus(expOfAny(b, negated), b.like(x, 1)));
}

/// The normal distribution's share below x, to 1e-7: Abramowitz and Stegun's
/// formula 7.1.26.
static Value getNormalShare(FloatBuilder &b, Value x) {
  Value one = b.like(x, 1);
  Value t = b.over(one, b.fma(getMagnitude(b, x),
                              b.like(x, 0.3275911 / std::numbers::sqrt2), one));
  Value series = b.polynomial(t, {0, 0.254829592, -0.284496736, 1.421413741,
                                  -1.453152027, 1.061405429});
  Value density = b.exp(b.times(b.times(x, x), b.like(x, -0.5)));
  Value tail = b.times(b.times(series, density), b.like(x, 0.5));
  Value isNegative = b.isBelow(x, b.like(x, 0));
  return b.select(isNegative, tail, b.minus(one, tail));
}

static Value activate(FloatBuilder &b, Combiner kind, Value x) {
  switch (kind) {
  case Combiner::Add:
  case Combiner::Multiply:
    return x;
  case Combiner::Sigmoid:
    return gate(b, b.like(x, 1), negate(b, x));
  case Combiner::Silu:
    return gate(b, x, negate(b, x));
  case Combiner::Gelu: {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    double slope = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    Value factor =
        b.fma(b.times(x, x), b.like(x, 0.044715 * slope), b.like(x, slope));
    return gate(b, x, b.times(x, factor));
  }
  case Combiner::GeluErf:
    return b.times(x, getNormalShare(b, x));
  case Combiner::Relu:
    return b.atLeast(x, b.like(x, 0));
  }
  llvm_unreachable("an unknown combiner");
}

/// Fills a row, whose size may be dynamic.
static void fill(FloatBuilder &b, Value into,
                 function_ref<Value(Value at, int64_t count)> compute) {
  auto cover = [&](Value begin, Value end, int64_t count) {
    b.loop(begin, end, count,
           [&](Value at) { b.write(compute(at, count), into, at); });
  };
  Value size = memref::DimOp::create(b, into, b.index(0));
  Value whole = b.sub(size, b.rem(size, b.isa.lanes));
  cover(b.index(0), whole, b.isa.lanes);
  cover(whole, size, 1);
}

void qfuse::generate(FloatBuilder &b, ActivateOp op) {
  fill(b, op.getInto(), [&](Value at, int64_t count) {
    return activate(b, op.getKind(), b.read(op.getInput(), at, count));
  });
}

void qfuse::generate(FloatBuilder &b, CombineOp op) {
  fill(b, op.getInto(), [&](Value at, int64_t count) {
    Value x = activate(b, op.getKind(), b.read(op.getInput(), at, count));
    Value other = b.read(op.getOther(), at, count);
    if (op.getKind() == Combiner::Add)
      return b.plus(x, other);
    if (FloatAttr attribute = op.getLimitAttr()) {
      Value limit = b.like(x, attribute.getValueAsDouble());
      x = b.noMoreThan(x, limit);
      other = b.noMoreThan(b.atLeast(other, negate(b, limit)), limit);
    }
    return b.times(x, other);
  });
}

void qfuse::generate(FloatBuilder &b, DecayOp op) {
  fill(b, op.getInto(), [&](Value at, int64_t count) {
    Value x = b.read(op.getSteps(), at, count);
    Value rest =
        b.log(b.plus(b.exp(negate(b, getMagnitude(b, x))), b.like(x, 1)));
    Value time = b.plus(b.atLeast(x, b.like(x, 0)), rest);
    Value rate = expOfAny(b, b.read(op.getLogRates(), at, count));
    return b.exp(negate(b, b.times(rate, time)));
  });
}
