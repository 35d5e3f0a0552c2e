//===- MemoryBuilder.cpp - Vectors at byte addresses ----------------------===//

#include "qfuse/CodeGen/Common/MemoryBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

VectorType MemoryBuilder::vectorOf(int64_t bytes, Type element) {
  return VectorType::get(8 * bytes / element.getIntOrFloatBitWidth(), element);
}

Value MemoryBuilder::splat(Type type, double value) {
  Type element = getElementTypeOrSelf(type);
  TypedAttr scalar;
  if (isa<FloatType>(element))
    scalar = getFloatAttr(element, value);
  else
    scalar = getIntegerAttr(
        element, APInt(element.getIntOrFloatBitWidth(), int64_t(value),
                       /*isSigned=*/true, /*implicitTrunc=*/true));
  if (auto vector = dyn_cast<VectorType>(type))
    return constant(DenseElementsAttr::get(vector, Attribute(scalar)));
  return constant(scalar);
}

Value MemoryBuilder::bitcast(Value vector, Type element) {
  if (!isa<VectorType>(vector.getType()))
    return createOrFold<arith::BitcastOp>(element, vector);
  int64_t size = bitsIn(cast<VectorType>(vector.getType())) / 8;
  VectorType type = vectorOf(size, element);
  if (type == vector.getType())
    return vector;
  return vector::BitCastOp::create(*this, type, vector);
}

Address MemoryBuilder::advance(Address address, Value count, int64_t stride) {
  if (!count)
    return address;
  Value distance = mul(count, stride);
  address.offset = address.offset ? add(address.offset, distance) : distance;
  return address;
}

Value MemoryBuilder::indexOf(Address address) {
  Value fixed = index(address.bytes);
  return address.offset ? add(address.offset, fixed) : fixed;
}

Value MemoryBuilder::load(VectorType type, Address address,
                          llvm::MaybeAlign alignment) {
  return bitcast(vector::LoadOp::create(*this,
                                        vectorOf(bitsIn(type) / 8, getI8Type()),
                                        address.buffer, indexOf(address),
                                        /*nontemporal=*/false, alignment),
                 type.getElementType());
}

Value MemoryBuilder::loadScalar(Type type, Address address) {
  return vector::ExtractOp::create(*this,
                                   load(VectorType::get(1, type), address), 0);
}

void MemoryBuilder::store(Value value, Address address,
                          llvm::MaybeAlign alignment) {
  if (!isa<VectorType>(value.getType()))
    value = vector::BroadcastOp::create(
        *this, VectorType::get(1, value.getType()), value);
  vector::StoreOp::create(*this, bitcast(value, getI8Type()), address.buffer,
                          indexOf(address), /*nontemporal=*/false, alignment);
}

Value MemoryBuilder::widenScales(Value words, FloatKind kind) {
  Type integers = words.getType(), floats = getF32Type();
  if (auto lanes = dyn_cast<VectorType>(integers))
    floats = lanes.clone(floats);
  auto shiftUp = [&](int places) -> Value {
    return arith::ShLIOp::create(*this, words, splat(integers, places));
  };
  // E8M0's 0 is a subnormal f32.
  if (kind == FloatKind::E8M0)
    return arith::BitcastOp::create(
        *this, floats,
        arith::MaxSIOp::create(*this, shiftUp(23), splat(integers, 1 << 22)));
  Value normal = arith::BitcastOp::create(
      *this, floats, add(shiftUp(20), splat(integers, (127 - 7) << 23)));
  Value subnormal = arith::MulFOp::create(
      *this, arith::SIToFPOp::create(*this, floats, words),
      splat(floats, 0x1p-9));
  return select(less(words, splat(integers, 8)), subnormal, normal);
}

IndexBuilder::Values MemoryBuilder::mix(const Sides &sides,
                                        ArrayRef<Value> inputs) {
  Values outputs;
  for (int64_t row : llvm::seq(sides.radix())) {
    Value sum;
    for (int64_t column : llvm::seq(sides.radix())) {
      Value term = inputs[column];
      if (sides.isNegative(row, column))
        term = arith::NegFOp::create(*this, term);
      sum = sum ? arith::AddFOp::create(*this, sum, term) : term;
    }
    outputs.push_back(sum);
  }
  return outputs;
}

Value MemoryBuilder::viewFloats(Address address, ArrayRef<int64_t> shape) {
  return view(address.buffer, indexOf(address), shape, getF32Type());
}

Address MemoryBuilder::allocateOnStack(int64_t size) {
  return {memref::AllocaOp::create(*this, MemRefType::get(size, getI8Type()),
                                   getI64IntegerAttr(kCacheLineBytes))};
}

void MemoryBuilder::prefetch(Address address, bool intoL1) {
  memref::PrefetchOp::create(*this, address.buffer, indexOf(address),
                             /*isWrite=*/false,
                             /*localityHint=*/intoL1 ? 3 : 2,
                             /*isDataCache=*/true);
}
