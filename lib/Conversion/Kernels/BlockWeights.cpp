//===- BlockWeights.cpp - Where a tile finds weights ----------------------===//

#include "qfuse/Conversion/Kernels/BlockWeights.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Dialect/IR/Ops.h"

using namespace mlir;
using namespace qfuse;

void BlockWeights::forEachStep(int64_t first, int64_t count, int64_t unroll,
                               IndexBuilder::Values &carried,
                               function_ref<void(int64_t, Value)> body) {
  unroll = std::max(unroll, period());
  b.repeat(count / unroll, carried, [&](Value iteration) {
    seek(iteration ? b.mul(iteration, unroll / period()) : nullptr);
    Value skipped = iteration ? b.mul(iteration, unroll) : nullptr;
    for (int64_t step : llvm::seq(first, first + unroll))
      body(step, skipped);
  });
  seek(nullptr);
  for (int64_t step : llvm::seq(first + count / unroll * unroll, first + count))
    body(step, nullptr);
}

//===----------------------------------------------------------------------===//
// PackedWeights
//===----------------------------------------------------------------------===//

PackedWeights::PackedWeights(KernelBuilder &b, ArrayRef<Address> strips,
                             const BlockPosition &at, int64_t prefetchBytes)
    : BlockWeights(b, int64_t(strips.size()), at.size), plan(b.plan),
      size(at.size), prefetchBytes(prefetchBytes), centred(columns) {
  StreamSizes sizes = plan.layout.sizes();
  for (Address strip : strips) {
    Address groups = strip + plan.layout.biasBytes();
    headers.push_back(b.locateGroup(groups, at, sizes));
    starts.push_back(b.locateBlock(groups, at, sizes));
  }
  current = starts;
  if (prefetchBytes == 0)
    return;
  for (Address header : headers)
    for (int64_t line = 0; line < sizes.headerBytes; line += kCacheLineBytes)
      b.prefetch(header + prefetchBytes + line);
}

int64_t PackedWeights::period() const {
  return plan.layout.scheme.isDense() ? 1 : kChunkSteps;
}

void PackedWeights::seek(Value periods) {
  int64_t stride = plan.layout.sizes().blockBytes(period() * kStepSize);
  for (auto [address, start] : llvm::zip(current, starts))
    address = b.advance(start, periods, stride);
}

// In one burst per block, prefetches would fill the queue and stall.
void PackedWeights::prefetch(int64_t step) {
  if (prefetchBytes == 0)
    return;
  StreamSizes sizes = plan.layout.sizes();
  auto linesBefore = [&](int64_t step) {
    int64_t bytes = step == steps ? sizes.blockBytes(size)
                                  : sizes.blockBytes(period() * kStepSize) *
                                        step / period();
    return ceilDiv(bytes, kCacheLineBytes);
  };
  for (Address strip : current)
    for (int64_t line : llvm::seq(linesBefore(step), linesBefore(step + 1)))
      b.prefetch(strip + prefetchBytes + line * kCacheLineBytes);
}

/// This column's share of the `vector`th run of one float per channel.
Value PackedWeights::loadFloats(ArrayRef<Address> strips, int64_t vector,
                                int64_t column) {
  int64_t perStrip = plan.vectorsPerStrip(), run = plan.layout.floatsBytes();
  Type stored = getFloatType(b.getContext(), plan.layout.scheme.floats);
  Value values = b.load(VectorType::get(plan.isa.lanes, stored),
                        strips[column / perStrip] + vector * run +
                            column % perStrip * (run / perStrip));
  return stored.isF32() ? values : arith::ExtFOp::create(b, b.floats(), values);
}

Value PackedWeights::unpack(int64_t step, KernelPlan::Slice slice,
                            int64_t column) {
  int64_t perStrip = plan.vectorsPerStrip();
  Address lanes =
      current[column / perStrip] + column % perStrip * plan.vectorBytes();
  IndexBuilder::Values lines;
  SmallVector<int64_t, 3> shifts, widths;
  for (Field field :
       plan.layout.fields(step, steps, slice.lowBit, slice.width)) {
    lines.push_back(b.load(b.bytes(), lanes + field.lineOffset));
    shifts.push_back(field.shift);
    widths.push_back(field.width);
  }
  return UnpackOp::create(b, b.bytes(), lines, shifts, widths);
}

Value PackedWeights::operand(int64_t step, int64_t part, int64_t column) {
  if (plan.layout.scheme.isDense())
    return loadFloats(current, step * kStepSize + part, column);
  if (plan.isInteger)
    return unpack(step, plan.slices[part], column);

  if (part == 0)
    centred[column] = b.bitcast(
        arith::SubIOp::create(b, unpack(step, plan.slices.front(), column),
                              b.splat(b.bytes(), double(plan.centre))),
        b.getI32Type());
  // Sign-extend byte `part` of each lane.
  Type words = centred[column].getType();
  Value top = b.createOrFold<arith::ShLIOp>(
      centred[column], b.splat(words, double(24 - 8 * part)));
  return arith::SIToFPOp::create(
      b, b.floats(), arith::ShRSIOp::create(b, top, b.splat(words, 24)));
}

Value PackedWeights::scale(int64_t column) {
  return loadFloats(headers, 0, column);
}

Value PackedWeights::offset(int64_t column) {
  const Scheme &scheme = plan.layout.scheme;
  Value centre = b.splat(b.floats(), double(plan.centre));
  Value stored = scheme.offset == OffsetKind::None
                     ? b.splat(b.floats(), double(scheme.symmetricZero()))
                     : loadFloats(headers, 1, column);
  if (scheme.offset != OffsetKind::Bias)
    return arith::MulFOp::create(
        b, b.createOrFold<arith::SubFOp>(centre, stored), scale(column));
  if (plan.centre == 0)
    return stored;
  return vector::FMAOp::create(b, centre, scale(column), stored);
}

//===----------------------------------------------------------------------===//
// StagedWeights
//===----------------------------------------------------------------------===//

void StagedWeights::seek(Value periods) {
  current = b.advance(start, periods, b.plan.stagedStepBytes(strips));
}

Address StagedWeights::locate(int64_t step, int64_t part,
                              int64_t column) const {
  return current + b.plan.stagedHeaderBytes(strips) +
         step * b.plan.stagedStepBytes(strips) +
         (part * columns + column) * b.plan.vectorBytes();
}

Address StagedWeights::locateScale(int64_t column) const {
  return start + column * b.plan.vectorBytes();
}

Address StagedWeights::locateOffset(int64_t column) const {
  return locateScale(columns + column);
}

Value StagedWeights::operand(int64_t step, int64_t part, int64_t column) {
  return b.load(b.plan.isInteger ? b.bytes() : b.floats(),
                locate(step, part, column));
}

Value StagedWeights::scale(int64_t column) {
  return b.load(b.floats(), locateScale(column));
}

Value StagedWeights::offset(int64_t column) {
  return b.load(b.floats(), locateOffset(column));
}

void StagedWeights::fillFrom(BlockWeights &source) {
  IndexBuilder::Values none;
  source.forEachStep(0, steps, 1, none, [&](int64_t step, Value skipped) {
    seek(skipped);
    source.prefetch(step);
    for (int64_t column : llvm::seq(columns))
      for (int64_t part : llvm::seq(b.plan.partsPerStep()))
        b.store(source.operand(step, part, column), locate(step, part, column));
  });
  seek(nullptr);
  if (b.plan.layout.scheme.isDense())
    return;
  for (int64_t column : llvm::seq(columns)) {
    b.store(source.scale(column), locateScale(column));
    if (b.plan.hasOffsetTerm())
      b.store(source.offset(column), locateOffset(column));
  }
}
