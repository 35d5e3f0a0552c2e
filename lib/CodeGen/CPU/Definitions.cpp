//===- Definitions.cpp - Tile ops in plain arithmetic ---------------------===//

#include "qfuse/CodeGen/CPU/Definitions.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

int64_t Definitions::sizeInBits(Value vector) {
  return bitsIn(cast<VectorType>(vector.getType()));
}

unsigned Definitions::elementBits(Value vector) {
  return cast<VectorType>(vector.getType()).getElementTypeBitWidth();
}

Value Definitions::as(unsigned width, Value vector) {
  return createOrFold<vector::BitCastOp>(
      VectorType::get(sizeInBits(vector) / width, getIntegerType(width)),
      vector);
}

Value Definitions::splat(Type type, int64_t value) {
  auto vector = cast<VectorType>(type);
  APInt element(vector.getElementTypeBitWidth(), value, /*isSigned=*/true,
                /*implicitTrunc=*/true);
  return arith::ConstantOp::create(*this,
                                   DenseElementsAttr::get(vector, element));
}

Value Definitions::callIntrinsic(StringRef name, Type result,
                                 ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(name),
                                       operands)
      .getResult(0);
}

Value Definitions::halfOf(Value vector, bool high, bool isSigned) {
  unsigned half = elementBits(vector) / 2;
  if (!isSigned)
    return high ? apply<arith::ShRUIOp>(vector, half)
                : apply<arith::AndIOp>(vector, (1 << half) - 1);
  return apply<arith::ShRSIOp>(
      high ? vector : apply<arith::ShLIOp>(vector, half), half);
}

// The product of two bytes is exact in 16 bits.
Value Definitions::defineDot(Value sums, Value codes, Value values,
                             bool isSigned) {
  if (sizeInBits(sums) != sizeInBits(codes)) {
    Type type = sums.getType();
    Value wide = isSigned ? createOrFold<arith::ExtSIOp>(type, codes)
                          : createOrFold<arith::ExtUIOp>(type, codes);
    Value products = arith::MulIOp::create(
        *this, wide, arith::ExtSIOp::create(*this, type, values));
    return arith::AddIOp::create(*this, sums, products);
  }

  auto multiply = [&](bool high) -> Value {
    Value wide = halfOf(as(16, codes), high, isSigned);
    return arith::MulIOp::create(*this, wide,
                                 halfOf(as(16, values), high, true));
  };
  Value even = multiply(false), odd = multiply(true);
  if (elementBits(sums) == 16)
    return arith::AddIOp::create(
        *this, sums,
        callIntrinsic("llvm.sadd.sat", even.getType(), {even, odd}));
  for (Value products : {even, odd})
    sums = arith::AddIOp::create(*this, sums, addPairsWide(products));
  return sums;
}

Value Definitions::defineMatrixDot(Value sums, Value codes, Value values) {
  auto pick = [&](Value bytes, ArrayRef<int64_t> lanes) {
    Value words = as(32, bytes);
    return as(8, vector::ShuffleOp::create(*this, words, words, lanes));
  };
  for (int64_t step : {0, 1}) {
    Value channels = pick(codes, {step, step, 2 + step, 2 + step});
    sums = defineDot(sums, channels,
                     pick(values, {step, 2 + step, step, 2 + step}), true);
  }
  return sums;
}

Value Definitions::definePairDot(Value sums, Value weights, Value values) {
  if (cast<VectorType>(sums.getType()).getElementType().isInteger()) {
    for (bool high : {true, false}) {
      Value wide = halfOf(as(32, weights), high, true);
      wide = arith::MulIOp::create(*this, wide,
                                   halfOf(as(32, values), high, true));
      sums = arith::AddIOp::create(*this, sums, wide);
    }
    return sums;
  }
  auto extend = [&](Value pairs, bool high) -> Value {
    Value bits = high ? apply<arith::AndIOp>(as(32, pairs), 0xffff0000)
                      : apply<arith::ShLIOp>(as(32, pairs), 16);
    return vector::BitCastOp::create(*this, cast<VectorType>(sums.getType()),
                                     bits);
  };
  for (bool high : {true, false}) {
    Value wide = extend(weights, high);
    sums = vector::FMAOp::create(*this, wide, extend(values, high), sums);
  }
  return sums;
}

Value Definitions::definePermute(Value table, Value codes) {
  auto type = cast<VectorType>(codes.getType());
  Value low = apply<arith::AndIOp>(codes, 15);
  SmallVector<Value> values;
  for (int64_t lane : llvm::seq(type.getNumElements())) {
    Value code = arith::IndexCastUIOp::create(
        *this, getIndexType(), vector::ExtractOp::create(*this, low, lane));
    if (table.getType() == type)
      code = createOrFold<arith::AddIOp>(
          code, arith::ConstantIndexOp::create(*this, lane / 16 * 16));
    values.push_back(vector::ExtractOp::create(*this, table, code));
  }
  return vector::FromElementsOp::create(
      *this, type.clone(values.front().getType()), values);
}

Value Definitions::addPairsWide(Value sums) {
  Value low = halfOf(as(32, sums), false, true);
  return arith::AddIOp::create(*this, low, halfOf(as(32, sums), true, true));
}

/// The difference between the exponent biases of f32 and f16, in an f32's
/// exponent field.
static constexpr int64_t kRebias = (127 - 15) << 23;

Value Definitions::chooseBelow(Value bits, int64_t limit, Value below,
                               Value otherwise) {
  Value isBelow = arith::CmpIOp::create(*this, arith::CmpIPredicate::slt, bits,
                                        splat(bits.getType(), limit));
  return arith::SelectOp::create(*this, isBelow, below, otherwise);
}

Value Definitions::roundToF16(Value vector) {
  auto floats = cast<VectorType>(vector.getType());
  auto bitsOf = [](float value) { return llvm::bit_cast<int32_t>(value); };
  Value bits = as(32, vector), rest = apply<arith::AndIOp>(bits, INT32_MAX);
  Value odd = apply<arith::AndIOp>(apply<arith::ShRUIOp>(rest, 13), 1);
  Value normal = apply<arith::ShRUIOp>(
      apply<arith::AddIOp>(arith::AddIOp::create(*this, rest, odd),
                           0xfff - kRebias),
      13);
  // In a sum with 0.5, the last bit of an f32 is worth the smallest subnormal
  // f16, so the addition does the rounding.
  Value half =
      arith::ConstantOp::create(*this, DenseElementsAttr::get(floats, 0.5F));
  Value subnormal = apply<arith::SubIOp>(
      as(32, arith::AddFOp::create(
                 *this, vector::BitCastOp::create(*this, floats, rest), half)),
      bitsOf(0.5F));
  Value infinity = splat(bits.getType(), 0x7c00),
        nan = splat(bits.getType(), 0x7e00);
  Value size = chooseBelow(rest, bitsOf(INFINITY) + 1, infinity, nan);
  size = chooseBelow(rest, bitsOf(0x1p16F), normal, size);
  size = chooseBelow(rest, bitsOf(0x1p-14F), subnormal, size);
  Value sign = apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, 16), 0x8000);
  return vector::BitCastOp::create(
      *this, floats.clone(getF16Type()),
      arith::TruncIOp::create(*this, floats.clone(getI16Type()),
                              arith::OrIOp::create(*this, sign, size)));
}

Value Definitions::roundToBF16(Value vector) {
  auto floats = cast<VectorType>(vector.getType());
  Value bits = as(32, vector), rest = apply<arith::AndIOp>(bits, INT32_MAX);
  Value odd = apply<arith::AndIOp>(apply<arith::ShRUIOp>(bits, 16), 1);
  Value rounded = apply<arith::ShRUIOp>(
      apply<arith::AddIOp>(arith::AddIOp::create(*this, bits, odd), 0x7fff),
      16);
  // Rounding could carry a NaN over into infinity or zero.
  rounded = chooseBelow(rest, llvm::bit_cast<int32_t>(INFINITY) + 1, rounded,
                        splat(bits.getType(), 0x7fc0));
  return vector::BitCastOp::create(
      *this, floats.clone(getBF16Type()),
      arith::TruncIOp::create(*this, floats.clone(getI16Type()), rounded));
}

/// From the bits of f16 values, zero-extended, to the bits of f32 ones.
Value Definitions::extendF16Bits(Value bits, VectorType floats) {
  Value rest = apply<arith::AndIOp>(bits, 0x7fff);
  Value normal = apply<arith::AddIOp>(apply<arith::ShLIOp>(rest, 13), kRebias);
  Value unit = arith::ConstantOp::create(
      *this, DenseElementsAttr::get(floats, 0x1p-24F));
  Value subnormal =
      as(32, arith::MulFOp::create(
                 *this, arith::SIToFPOp::create(*this, floats, rest), unit));
  Value large =
      chooseBelow(rest, 0x7c00, normal, apply<arith::AddIOp>(normal, kRebias));
  Value sign = apply<arith::ShLIOp>(apply<arith::AndIOp>(bits, 0x8000), 16);
  return arith::OrIOp::create(*this, sign,
                              chooseBelow(rest, 0x0400, subnormal, large));
}

Value Definitions::extendF16ByScaling(Value vector) {
  auto type = cast<VectorType>(vector.getType());
  VectorType floats = type.clone(getF32Type());
  Value bits =
      arith::ExtSIOp::create(*this, type.clone(getI32Type()), as(16, vector));
  Value scaled = vector::BitCastOp::create(
      *this, floats,
      apply<arith::AndIOp>(apply<arith::ShLIOp>(bits, 13), 0x8fffffff));
  // The first factor gives the value, and the second makes the highest exponent
  // overflow.
  for (float factor : {0x1p112F, 0x1p112F, 0x1p-112F})
    scaled = arith::MulFOp::create(
        *this, scaled,
        arith::ConstantOp::create(*this,
                                  DenseElementsAttr::get(floats, factor)));
  return scaled;
}

Value Definitions::extendToF32(Value vector) {
  auto type = cast<VectorType>(vector.getType());
  VectorType floats = type.clone(getF32Type());
  Value bits =
      arith::ExtUIOp::create(*this, type.clone(getI32Type()), as(16, vector));
  return vector::BitCastOp::create(*this, floats,
                                   type.getElementType().isBF16()
                                       ? apply<arith::ShLIOp>(bits, 16)
                                       : extendF16Bits(bits, floats));
}
