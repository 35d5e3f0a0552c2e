//===- FloatBuilder.cpp - Arithmetic on vectors of floats -----------------===//

#include "qfuse/CodeGen/CPU/FloatBuilder.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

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
