//===- FloatBuilder.cpp - Arithmetic on vectors of floats -----------------===//

#include "qfuse/CodeGen/CPU/FloatBuilder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

static constexpr int64_t kMantissaBits = 23, kExponentBias = 127;

Value FloatBuilder::broadcast(Value scalar, int64_t count) {
  return vector::BroadcastOp::create(
      *this, VectorType::get(count, getElementTypeOrSelf(scalar)), scalar);
}

Value FloatBuilder::read(Value memory, ValueRange at, int64_t count) {
  return vector::LoadOp::create(*this, floats(count), memory, at);
}

void FloatBuilder::write(Value vector, Value memory, ValueRange at) {
  vector::StoreOp::create(*this, vector, memory, at);
}

void FloatBuilder::forEachVector(int64_t size, Values &carried,
                                 function_ref<void(Value, int64_t)> body) {
  int64_t rest = size % isa.lanes;
  repeat(size / isa.lanes, carried, [&](Value iteration) {
    body(iteration ? mul(iteration, isa.lanes) : index(0), isa.lanes);
  });
  if (rest != 0)
    body(index(size - rest), rest);
}

void FloatBuilder::forEachVector(int64_t size,
                                 function_ref<void(Value, int64_t)> body) {
  Values none;
  forEachVector(size, none, body);
}

Value FloatBuilder::sumOver(int64_t size,
                            function_ref<Value(Value, int64_t)> term) {
  Values sums = {splat(floats(isa.lanes), 0)};
  Value rest;
  forEachVector(size, sums, [&](Value at, int64_t count) {
    if (count == isa.lanes)
      sums[0] = plus(sums[0], term(at, count));
    else
      rest = sum(term(at, count));
  });
  return rest ? plus(sum(sums[0]), rest) : sum(sums[0]);
}

Value FloatBuilder::plus(Value a, Value b) {
  return arith::AddFOp::create(*this, a, b);
}

Value FloatBuilder::minus(Value a, Value b) {
  return arith::SubFOp::create(*this, a, b);
}

Value FloatBuilder::times(Value a, Value b) {
  return arith::MulFOp::create(*this, a, b);
}

Value FloatBuilder::over(Value a, Value b) {
  return arith::DivFOp::create(*this, a, b);
}

Value FloatBuilder::fma(Value a, Value b, Value c) {
  return vector::FMAOp::create(*this, a, b, c);
}

Value FloatBuilder::isBelow(Value a, Value b) {
  return arith::CmpFOp::create(*this, arith::CmpFPredicate::OLT, a, b);
}

Value FloatBuilder::atLeast(Value a, Value bound) {
  return select(isBelow(a, bound), bound, a);
}

Value FloatBuilder::noMoreThan(Value a, Value bound) {
  return select(isBelow(bound, a), bound, a);
}

Value FloatBuilder::sum(Value vector) {
  return vector::ReductionOp::create(*this, vector::CombiningKind::ADD, vector,
                                     arith::FastMathFlags::reassoc);
}

// A vector.reduction would spend most of its instructions on NaN.
Value FloatBuilder::largest(Value vector) {
  int64_t count = cast<VectorType>(vector.getType()).getNumElements();
  for (int64_t distance = count / 2; distance > 0; distance /= 2)
    vector = atLeast(
        vector, vector::ShuffleOp::create(
                    *this, vector, vector,
                    llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) {
                      return lane ^ distance;
                    })));
  return vector::ExtractOp::create(*this, vector, 0);
}

Value FloatBuilder::invertRoot(Value x) {
  return over(like(x, 1), LLVM::SqrtOp::create(*this, x));
}

Value FloatBuilder::polynomial(Value x, ArrayRef<double> coefficients) {
  Value result = like(x, coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    result = fma(result, x, like(x, coefficient));
  return result;
}

/// The terms 1 / n! for n = `first`, `first + step` and so on.
static SmallVector<double> taylorTerms(int first, int step, int count,
                                       bool alternates) {
  SmallVector<double> terms;
  for (int index : llvm::seq(count))
    terms.push_back((alternates && index % 2 ? -1 : 1) /
                    std::tgamma(first + index * step + 1));
  return terms;
}

// x = n ln 2 + r. Adding `shift` rounds n into the low bits, already biased.
// The power is 2^(n - 1) and the polynomial twice e^r, since 2^128 is no float.
Value FloatBuilder::exp(Value x, double lowest) {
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
Value FloatBuilder::log(Value x) {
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

// In f64, since an angle may be a million turns.
std::pair<Value, Value> FloatBuilder::cosAndSin(Value angles) {
  auto narrow = cast<VectorType>(angles.getType());
  Value x = arith::ExtFOp::create(*this, narrow.clone(getF64Type()), angles);
  Value shift = like(x, 0x1.8p52);
  Value turns = minus(fma(x, like(x, std::numbers::inv_pi / 2), shift), shift);
  x = fma(turns, like(x, -2 * std::numbers::pi), x);
  Value square = times(x, x);
  Value cos = polynomial(square, taylorTerms(0, 2, 10, true));
  Value sin = times(x, polynomial(square, taylorTerms(1, 2, 10, true)));
  return {arith::TruncFOp::create(*this, narrow, cos),
          arith::TruncFOp::create(*this, narrow, sin)};
}
