//===- MathBuilder.cpp - Arithmetic on floats, with no library ------------===//

#include "qfuse/CodeGen/Common/MathBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

static constexpr int64_t kMantissaBits = 23, kExponentBias = 127;

Value MathBuilder::plus(Value a, Value b) {
  return arith::AddFOp::create(*this, a, b);
}

Value MathBuilder::minus(Value a, Value b) {
  return arith::SubFOp::create(*this, a, b);
}

Value MathBuilder::times(Value a, Value b) {
  return arith::MulFOp::create(*this, a, b);
}

Value MathBuilder::over(Value a, Value b) {
  return arith::DivFOp::create(*this, a, b);
}

Value MathBuilder::fma(Value a, Value b, Value c) {
  if (!isa<VectorType>(a.getType()))
    return math::FmaOp::create(*this, a, b, c);
  return vector::FMAOp::create(*this, a, b, c);
}

Value MathBuilder::isBelow(Value a, Value b) {
  return arith::CmpFOp::create(*this, arith::CmpFPredicate::OLT, a, b);
}

Value MathBuilder::atLeast(Value a, Value bound) {
  return select(isBelow(a, bound), bound, a);
}

Value MathBuilder::noMoreThan(Value a, Value bound) {
  return select(isBelow(bound, a), bound, a);
}

Value MathBuilder::invertRoot(Value x) {
  return over(like(x, 1), math::SqrtOp::create(*this, x));
}

Value MathBuilder::polynomial(Value x, ArrayRef<double> coefficients) {
  Value result = like(x, coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    result = fma(result, x, like(x, coefficient));
  return result;
}

SmallVector<double> MathBuilder::taylorTerms(int first, int step, int count,
                                             bool alternates) {
  SmallVector<double> terms;
  for (int index : llvm::seq(count))
    terms.push_back((alternates && index % 2 ? -1 : 1) /
                    std::tgamma(first + index * step + 1));
  return terms;
}

// x = n ln 2 + r. Adding `shift` rounds n into the low bits, already biased.
// The power is 2^(n - 1) and the polynomial twice e^r, since 2^128 is no float.
Value MathBuilder::exp(Value x, double lowest) {
  constexpr double kLn2High = 0x1.63p-1;
  Value shift = like(x, 0x1.8p23 + kExponentBias - 1);
  Value shifted = fma(x, like(x, std::numbers::log2e), shift);
  Value n = minus(shifted, shift);
  Value r = fma(n, like(x, -kLn2High), x);
  r = fma(n, like(x, kLn2High - std::numbers::ln2), r);
  Value bits = bitcast(shifted, getI32Type());
  Value power =
      bitcast(arith::ShLIOp::create(*this, bits, like(bits, kMantissaBits)),
              getF32Type());
  SmallVector<double> terms = taylorTerms(0, 1, 7, false);
  for (double &term : terms)
    term *= 2;
  Value result = times(polynomial(r, terms), power);
  return select(isBelow(x, like(x, lowest)), like(x, 0), result);
}

// x = 2^n m, and ln m = 2 atanh((m - 1) / (m + 1)). m is on x's side of 1, so
// that the two terms never cancel.
Value MathBuilder::log(Value x) {
  Value bits = bitcast(x, getI32Type()), places = like(bits, kMantissaBits);
  Value n = sub(arith::ShRUIOp::create(*this, bits, places),
                select(isBelow(x, like(x, 1)), like(bits, kExponentBias - 1),
                       like(bits, kExponentBias)));
  Value m =
      bitcast(sub(bits, arith::ShLIOp::create(*this, n, places)), getF32Type());
  Value below = minus(m, like(x, 1));
  Value z = over(below, plus(m, like(x, 1)));
  auto terms = llvm::map_to_vector(
      llvm::seq(8), [](int index) { return 2.0 / (2 * index + 1); });
  Value fraction = times(z, polynomial(times(z, z), terms));
  return fma(arith::SIToFPOp::create(*this, x.getType(), n),
             like(x, std::numbers::ln2), fraction);
}

Value MathBuilder::roundTo(Value x, FloatType half) {
  auto type = cast<VectorType>(x.getType());
  Value rounded = arith::TruncFOp::create(*this, type.clone(half), x);
  return arith::ExtFOp::create(*this, type, rounded);
}
