//===- KernelBuilder.cpp - A CPU kernel's registers and blocks ------------===//

#include "qfuse/CodeGen/CPU/KernelBuilder.h"

#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

VectorType KernelBuilder::registerOf(Type element) const {
  return vectorOf(plan.vectorBytes(), element);
}

VectorType KernelBuilder::operands() {
  if (plan.multipliesPairs())
    return registerOf(getBF16Type());
  if (plan.usesShorts)
    return registerOf(getI16Type());
  return plan.isInteger ? bytes() : floats();
}

VectorType KernelBuilder::byteSums() {
  const DotInstruction &dot = plan.isa.dot;
  return VectorType::get(plan.vectorBytes() / dot.products,
                         getIntegerType(dot.sumBits()));
}

Value KernelBuilder::slice(Value vector, int64_t first, int64_t count) {
  if (count == cast<VectorType>(vector.getType()).getNumElements())
    return vector;
  return vector::ShuffleOp::create(
      *this, vector, vector, llvm::to_vector(llvm::seq(first, first + count)));
}

Value KernelBuilder::shuffle(Value first, Value second,
                             function_ref<int64_t(int64_t)> source) {
  int64_t count = cast<VectorType>(first.getType()).getNumElements();
  return vector::ShuffleOp::create(
      *this, first, second, llvm::map_to_vector(llvm::seq(count), source));
}

static Value shuffleLanes(KernelBuilder &b, Value first, Value second,
                          function_ref<int64_t(int64_t)> source) {
  Value low = b.bitcast(first, b.getI32Type());
  Value high = b.bitcast(second, b.getI32Type());
  return b.bitcast(b.shuffle(low, high, source), getElementTypeOrSelf(first));
}

std::pair<Value, Value> KernelBuilder::zip(Value first, Value second) {
  auto from = [&](int64_t start) {
    return shuffleLanes(*this, first, second, [&](int64_t lane) {
      return lane % 2 * plan.isa.lanes + start + lane / 2;
    });
  };
  return {from(0), from(plan.isa.lanes / 2)};
}

std::pair<Value, Value> KernelBuilder::unzip(Value first, Value second) {
  auto from = [&](int64_t start) {
    return shuffleLanes(*this, first, second,
                        [&](int64_t lane) { return start + 2 * lane; });
  };
  return {from(0), from(1)};
}

Value KernelBuilder::addPairs(Value vector) {
  auto parted = vector::DeinterleaveOp::create(*this, vector);
  return arith::AddIOp::create(*this, parted.getRes1(), parted.getRes2());
}

IndexBuilder::Values KernelBuilder::loadPieces(Value input, Value row,
                                               Address first, int64_t size,
                                               int64_t length) {
  auto type = VectorType::get(length, getF32Type());
  Values pieces;
  for (int64_t k = 0; k < size; k += length) {
    Values from = {row, indexOf(first + k)};
    if (k + length <= size) {
      pieces.push_back(vector::LoadOp::create(*this, type, input, from));
      continue;
    }
    // Not a masked load: most CPUs lack one, and qemu's reads past the mask.
    auto rest = VectorType::get(size - k, getF32Type());
    Value values = vector::LoadOp::create(*this, rest, input, from);
    pieces.push_back(vector::ShuffleOp::create(
        *this, values, splat(rest, 0),
        llvm::map_to_vector(llvm::seq(length), [&](int64_t lane) {
          return std::min(lane, size - k);
        })));
  }
  return pieces;
}

Value KernelBuilder::magnitudeBits(Value floats) {
  Value bits = bitcast(floats, getI32Type());
  return arith::AndIOp::create(*this, bits, splat(bits.getType(), INT32_MAX));
}

Value KernelBuilder::zeroAmx() {
  return amx::TileZeroOp::create(
      *this,
      amx::TileType::get({kAmxRows, plan.isa.lanes}, dots().getElementType()));
}

Value KernelBuilder::loadAmx(Address first, int64_t rows, int64_t bytes,
                             int64_t stride) {
  VectorType row = vectorOf(bytes, operands().getElementType());
  return amx::TileLoadOp::create(
      *this,
      amx::TileType::get({rows, row.getNumElements()}, row.getElementType()),
      first.buffer, indexOf(first), index(stride));
}

void KernelBuilder::storeAmx(Value sums, Address first) {
  amx::TileStoreOp::create(*this, first.buffer, indexOf(first), sums,
                           index(plan.vectorBytes()));
}

Value KernelBuilder::dot(Value sums, Value codes, Value values) {
  return DotOp::create(*this, sums, codes, values, plan.isa.dot.isSigned);
}

Value KernelBuilder::multiplyAdd(Value sums, Value weights, Value values) {
  if (plan.usesAmx() && plan.isInteger)
    return amx::TileMulIOp::create(*this, sums.getType(), values, weights, sums,
                                   /*isZextLhs=*/false,
                                   /*isZextRhs=*/plan.centre == 0);
  if (plan.usesAmx())
    return amx::TileMulFOp::create(*this, sums.getType(), values, weights,
                                   sums);
  if (plan.usesPairDot() || plan.usesShorts)
    return PairDotOp::create(*this, sums, weights, values);
  if (!plan.isInteger)
    return vector::FMAOp::create(*this, weights, values, sums);
  if (plan.usesMatrixDot())
    return MatrixDotOp::create(*this, sums, weights, values);
  return dot(sums, weights, values);
}

Value KernelBuilder::addBlock(Value total, Value dots, Factors column,
                              Factors row) {
  if (row.offset)
    total = vector::FMAOp::create(*this, column.offset, row.offset, total);
  Value scale = row.scale
                    ? arith::MulFOp::create(*this, column.scale, row.scale)
                    : column.scale;
  return RescaleOp::create(*this, total, dots, scale);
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

Address KernelBuilder::locateStrip(Value weights, Value strip) {
  return advance(Address{weights} + plan.layout.preludeBytes(), strip,
                 plan.layout.stripBytes());
}

SmallVector<Address> KernelBuilder::locateStrips(Value weights, Value first,
                                                 Value end) {
  SmallVector<Address> strips = {locateStrip(weights, first)};
  for (int64_t next : llvm::seq<int64_t>(1, plan.tile.strips))
    strips.push_back(
        locateStrip(weights, min(add(first, index(next)), sub(end, index(1)))));
  return strips;
}

Address KernelBuilder::locateColumn(ArrayRef<Address> strips,
                                    int64_t column) const {
  int64_t perStrip = plan.vectorsPerStrip();
  return strips[column / perStrip] + column % perStrip * plan.vectorBytes();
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

Address KernelBuilder::locateRow(const KernelPlan &packing, Value packed,
                                 Value slot, int64_t stride) {
  Value within = rem(slot, packing.rowsPerStream());
  return advance(advance({packed}, sub(slot, within), packing.packedRowBytes()),
                 within, stride);
}

Address KernelBuilder::locateSideBuffer(const KernelPlan &packing, Value packed,
                                        Value slot) {
  return locateRow(packing, packed, slot, packing.sideBufferBytes()) +
         packing.locateSideBuffer(0);
}
