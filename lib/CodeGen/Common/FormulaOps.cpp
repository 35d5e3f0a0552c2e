//===- FormulaOps.cpp - A formula's arithmetic ----------------------------===//

#include "qfuse/CodeGen/Common/MathBuilder.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "qfuse/Dialect/Rows.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

static Value getMagnitude(MathBuilder &b, Value x) {
  return math::AbsFOp::create(b, x);
}

static Value copySign(MathBuilder &b, Value x, Value sign) {
  return math::CopySignOp::create(b, x, sign);
}

static Value isEqual(MathBuilder &b, Value x, Value y) {
  return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x, y);
}

// Adding a large power of two leaves no bits for a fraction.
static Value roundToEven(MathBuilder &b, Value x) {
  Value size = getMagnitude(b, x),
        shift = b.like(x, getElementTypeOrSelf(x).isF32() ? 0x1p23 : 0x1p52);
  return b.select(b.isBelow(size, shift),
                  copySign(b, b.minus(b.plus(size, shift), shift), x), x);
}

static Value roundDown(MathBuilder &b, Value x) {
  Value nearest = roundToEven(b, x);
  return b.select(b.isBelow(x, nearest), b.minus(nearest, b.like(x, 1)),
                  nearest);
}

/// Halves go away from zero.
static Value roundToNearest(MathBuilder &b, Value x) {
  Value size = getMagnitude(b, x), whole = roundDown(b, size);
  Value isUnder = b.isBelow(b.minus(size, whole), b.like(x, 0.5));
  return copySign(b, b.select(isUnder, whole, b.plus(whole, b.like(x, 1))), x);
}

/// Results under 5e-38 are 0, since subnormal ones would be slow to multiply.
static Value buildExp(MathBuilder &b, Value x) {
  return b.exp(b.noMoreThan(x, b.like(x, 89)), -86);
}

static Value buildLog(MathBuilder &b, Value x) {
  Value zero = b.like(x, 0), infinity = b.like(x, INFINITY);
  Value isSubnormal =
      b.isBelow(x, b.like(x, std::numeric_limits<float>::min()));
  Value result =
      b.minus(b.log(b.select(isSubnormal, b.times(x, b.like(x, 0x1p24)), x)),
              b.select(isSubnormal, b.like(x, 24 * std::numbers::ln2), zero));
  result = b.select(b.isBelow(x, infinity), result, x);
  result = b.select(isEqual(b, x, zero), b.like(x, -INFINITY), result);
  return b.select(b.isBelow(x, zero), b.like(x, NAN), result);
}

// Upstream's expansion is NaN for every negative base.
static Value buildPower(MathBuilder &b, Value x, Value y) {
  auto isWhole = [&](Value value) {
    return isEqual(b, value, roundToEven(b, value));
  };
  Value one = b.like(x, 1);
  Value size = buildExp(b, b.times(y, buildLog(b, getMagnitude(b, x))));
  Value whole =
      b.select(isWhole(b.times(y, b.like(y, 0.5))), size, copySign(b, size, x));
  Value isNegative = arith::AndIOp::create(b, b.isBelow(x, b.like(x, 0)),
                                           b.isBelow(b.like(x, -INFINITY), x));
  Value broken = b.select(isNegative, b.like(x, NAN), size);
  Value isOne =
      arith::OrIOp::create(b, isEqual(b, y, b.like(y, 0)), isEqual(b, x, one));
  return b.select(isOne, one, b.select(isWhole(y), whole, broken));
}

static Value buildMath(MathBuilder &b, Operation *op,
                       ArrayRef<Value> operands) {
  Value x = operands.front();
  auto scaleLog = [&](double factor) {
    return b.times(buildLog(b, x), b.like(x, factor));
  };
  Value exact =
      llvm::TypeSwitch<Operation *, Value>(op)
          .Case([&](math::FmaOp) { return b.fma(x, operands[1], operands[2]); })
          .Case([&](math::SqrtOp) { return math::SqrtOp::create(b, x); })
          .Case([&](math::AbsFOp) { return getMagnitude(b, x); })
          .Case([&](math::AbsIOp) {
            return arith::MaxSIOp::create(b, x, b.sub(b.like(x, 0), x));
          })
          .Case([&](math::CopySignOp) { return copySign(b, x, operands[1]); })
          .Case([&](math::ClampFOp) {
            return b.noMoreThan(b.atLeast(x, operands[1]), operands[2]);
          })
          .Case([&](math::RoundEvenOp) { return roundToEven(b, x); })
          .Case([&](math::RoundOp) { return roundToNearest(b, x); })
          .Case([&](math::FloorOp) { return roundDown(b, x); })
          .Case([&](math::CeilOp) {
            return arith::NegFOp::create(
                b, roundDown(b, arith::NegFOp::create(b, x)));
          })
          .Case([&](math::TruncOp) {
            return copySign(b, roundDown(b, getMagnitude(b, x)), x);
          })
          .Default(Value());
  if (exact || !getElementTypeOrSelf(x).isF32())
    return exact;
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp) { return buildExp(b, x); })
      .Case([&](math::LogOp) { return buildLog(b, x); })
      .Case([&](math::Log2Op) { return scaleLog(std::numbers::log2e); })
      .Case([&](math::Log10Op) { return scaleLog(std::numbers::log10e); })
      .Case([&](math::PowFOp) { return buildPower(b, x, operands[1]); })
      .Case([&](math::CosOp) { return b.cosAndSin(x).first; })
      .Case([&](math::SinOp) { return b.cosAndSin(x).second; })
      .Default(Value());
}

/// Wider integers and other floats would call the compiler's support library.
static bool isNative(Type type) {
  return type.isIndex() || getApiType(type) ||
         (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= 64);
}

Value qfuse::buildFormulaOp(MathBuilder &b, Operation *op,
                            ArrayRef<Value> operands,
                            function_ref<Type(Type)> hold) {
  if (op->getNumResults() != 1 || !isNative(op->getResult(0).getType()) ||
      !llvm::all_of(op->getOperandTypes(), isNative))
    return nullptr;
  Type element = op->getResult(0).getType();
  bool isHalf = isHalfFloat(element);
  Type type = hold(element);
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    Attribute value = constant.getValue();
    if (isHalf)
      return b.splat(type, cast<FloatAttr>(value).getValueAsDouble());
    if (auto vector = dyn_cast<VectorType>(type))
      return b.constant(DenseElementsAttr::get(vector, value));
    return b.constant(
        element.isIndex()
            ? b.getIntegerAttr(type, cast<IntegerAttr>(value).getInt())
            : constant.getValue());
  }

  Value result;
  if (isa<math::MathDialect>(op->getDialect())) {
    result = buildMath(b, op, operands);
  } else if (isa<arith::ExtFOp, arith::TruncFOp>(op) &&
             operands.front().getType() == type) {
    result = operands.front();
  } else if (isa<arith::ArithDialect>(op->getDialect()) &&
             !isa<arith::RemFOp>(op) &&
             !(isa<arith::BitcastOp>(op) &&
               (isHalf || isHalfFloat(op->getOperand(0).getType())))) {
    result =
        b.OpBuilder::create(b.getLoc(), op->getName().getIdentifier(), operands,
                            type, op->getAttrDictionary().getValue())
            ->getResult(0);
  }
  return result && isHalf ? b.roundTo(result, cast<FloatType>(element))
                          : result;
}

Operation *qfuse::findCombiner(linalg::GenericOp op) {
  Value total = op.getRegionOutputArgs().front();
  if (op.getNumDpsInits() != 1 || !total.hasOneUse() ||
      isHalfFloat(total.getType()))
    return nullptr;
  Operation *combiner = *total.user_begin();
  return linalg::getCombinerOpKind(combiner) && combiner->hasOneUse() &&
                 isa<linalg::YieldOp>(*combiner->user_begin())
             ? combiner
             : nullptr;
}
