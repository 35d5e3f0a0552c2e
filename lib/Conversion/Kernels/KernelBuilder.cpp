//===- KernelBuilder.cpp - Vectors at byte addresses ----------------------===//

#include "qfuse/Conversion/Kernels/KernelBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace qfuse;

static int64_t bytesIn(VectorType type) {
  return type.getNumElements() * type.getElementTypeBitWidth() / 8;
}

static VectorType vectorOf(int64_t bytes, Type element) {
  return VectorType::get(8 * bytes / element.getIntOrFloatBitWidth(), element);
}

VectorType KernelBuilder::registerOf(Type element) const {
  return vectorOf(plan.vectorBytes(), element);
}

Value KernelBuilder::splat(Type type, double value) {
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

Value KernelBuilder::bitcast(Value vector, Type element) {
  int64_t size = bytesIn(cast<VectorType>(vector.getType()));
  VectorType type = vectorOf(size, element);
  if (type == vector.getType())
    return vector;
  return vector::BitCastOp::create(*this, type, vector);
}

Value KernelBuilder::slice(Value vector, int64_t first, int64_t count) {
  if (count == cast<VectorType>(vector.getType()).getNumElements())
    return vector;
  return vector::ShuffleOp::create(
      *this, vector, vector, llvm::to_vector(llvm::seq(first, first + count)));
}

Address KernelBuilder::advance(Address address, Value count, int64_t stride) {
  if (!count)
    return address;
  Value distance = mul(count, stride);
  address.offset = address.offset ? add(address.offset, distance) : distance;
  return address;
}

Value KernelBuilder::indexOf(Address address) {
  Value fixed = index(address.bytes);
  return address.offset ? add(address.offset, fixed) : fixed;
}

Address KernelBuilder::allocateOnStack(int64_t size) {
  return {memref::AllocaOp::create(*this, MemRefType::get(size, getI8Type()),
                                   getI64IntegerAttr(kCacheLineBytes))};
}

Value KernelBuilder::load(VectorType type, Address address) {
  return bitcast(vector::LoadOp::create(*this,
                                        vectorOf(bytesIn(type), getI8Type()),
                                        address.buffer, indexOf(address)),
                 type.getElementType());
}

Value KernelBuilder::broadcast(Type element, Address address) {
  Type lane = element.isF32() ? element : getI32Type();
  Value scalar =
      vector::ExtractOp::create(*this, load(vectorOf(4, lane), address), 0);
  return bitcast(vector::BroadcastOp::create(*this, registerOf(lane), scalar),
                 element);
}

void KernelBuilder::store(Value value, Address address) {
  if (!isa<VectorType>(value.getType()))
    value = vector::BroadcastOp::create(
        *this, VectorType::get(1, value.getType()), value);
  vector::StoreOp::create(*this, bitcast(value, getI8Type()), address.buffer,
                          indexOf(address));
}

void KernelBuilder::prefetch(Address address) {
  memref::PrefetchOp::create(*this, address.buffer, indexOf(address),
                             /*isWrite=*/false, /*localityHint=*/3,
                             /*isDataCache=*/true);
}

void KernelBuilder::forEachBlock(
    function_ref<void(const BlockPosition &)> body) {
  Blocking cut = plan.layout.blocking();
  auto forGroup = [&](int64_t size, int64_t group, Value groupIteration) {
    repeat(size / cut.block, [&](Value iteration) {
      body({cut.block, group, 0, groupIteration, iteration});
    });
    if (size % cut.block != 0)
      body(
          {size % cut.block, group, size / cut.block, groupIteration, nullptr});
  };
  repeat(cut.k / cut.group,
         [&](Value iteration) { forGroup(cut.group, 0, iteration); });
  forGroup(cut.k % cut.group, cut.k / cut.group, nullptr);
}

Address KernelBuilder::locateGroup(Address start, const BlockPosition &at,
                                   const StreamSizes &sizes) {
  Blocking cut = plan.layout.blocking();
  int64_t stride = cut.groupBytes(cut.group, sizes);
  return advance(start + at.group * stride, at.groupIteration, stride);
}

Address KernelBuilder::locateBlock(Address start, const BlockPosition &at,
                                   const StreamSizes &sizes) {
  int64_t stride = sizes.blockBytes(plan.layout.block);
  return advance(locateGroup(start, at, sizes) + sizes.headerBytes +
                     at.block * stride,
                 at.blockIteration, stride);
}
