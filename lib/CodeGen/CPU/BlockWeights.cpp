//===- BlockWeights.cpp - Where a tile finds weights ----------------------===//

#include "qfuse/CodeGen/CPU/BlockWeights.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;

void BlockWeights::forEachStep(int64_t first, int64_t count, int64_t unroll,
                               IndexBuilder::Values &carried,
                               function_ref<void(int64_t, Value)> body) {
  // A loop of so few steps is unrolled, since LLVM would spill the sums around
  // it.
  constexpr int64_t kFewSteps = 4;
  unroll = std::max({unroll, period(), count <= kFewSteps ? kFewSteps : 1});
  auto unrolled = [&](int64_t begin, int64_t end, Value skipped) {
    seek(skipped);
    for (int64_t step = begin; step < end; step += plan.span())
      body(step, skipped);
  };
  b.repeat(count / unroll, carried, [&](Value iteration) {
    unrolled(first, first + unroll,
             iteration ? b.mul(iteration, unroll) : nullptr);
  });
  unrolled(first + count / unroll * unroll, first + count, nullptr);
}

//===----------------------------------------------------------------------===//
// PackedWeights
//===----------------------------------------------------------------------===//

PackedWeights::PackedWeights(KernelBuilder &b, ArrayRef<Address> strips,
                             const BlockPosition &at)
    : BlockWeights(b, at.size), size(at.size), heads(strips), kept(columns),
      floatCodes(columns) {
  StreamSizes sizes = plan.layout.sizes();
  for (Address strip : strips) {
    Address groups = strip + plan.layout.headBytes();
    if (const Levels &levels = plan.layout.scheme.levels) {
      Blocking cut = plan.layout.blocking();
      int64_t count = levels.span / cut.group;
      Value span =
          at.groupIteration ? b.div(at.groupIteration, count) : nullptr;
      groups = b.advance(groups, span, plan.layout.outerBytes());
      outers.push_back(
          b.advance(groups, span, count * cut.groupBytes(cut.group, sizes)));
      groups = groups + plan.layout.outerBytes();
    }
    headers.push_back(b.locateGroup(groups, at, sizes));
    starts.push_back(b.locateBlock(groups, at, sizes));
  }
  current = starts;
  if (plan.usesShorts)
    prepareShorts();
  // Past the end of a strip, prefetching skips to the next tile's strip, since
  // the neighbouring one belongs to this tile.
  if (plan.tile.strips > 1 && plan.tile.prefetch != 0) {
    int64_t stripBytes = plan.layout.stripBytes();
    Value done = b.indexOf(
        b.locateBlock({nullptr, nullptr, plan.layout.headBytes()}, at, sizes));
    Value ahead = b.add(done, b.index(plan.tile.prefetch));
    skip = b.mul(b.div(ahead, stripBytes), (plan.tile.strips - 1) * stripBytes);
  }
  // A wide codebook's header is too long to prefetch at once.
  if (plan.tile.prefetch == 0 ||
      plan.layout.scheme.scalesPerGroup() > KernelPlan::kPermutedValues)
    return;
  for (Address header : headers)
    for (int64_t line = 0; line < sizes.headerBytes; line += kCacheLineBytes)
      prefetchAhead(header + line);
}

void PackedWeights::prepareShorts() {
  IndexBuilder::Values largest(columns, b.splat(b.bytes(), 0));
  if (plan.decoding == KernelPlan::Carry)
    forEachStep(0, steps, 1, largest, [&](int64_t step, Value) {
      for (auto [column, most] : llvm::enumerate(largest))
        most = arith::MaxUIOp::create(
            b, most,
            b.apply<arith::AndIOp>(loadCodes(step, int64_t(column)), INT8_MAX));
    });
  for (int64_t column : llvm::seq(columns))
    shortCodes.emplace_back(b, b.locateColumn(headers, column),
                            largest[column]);
}

int64_t PackedWeights::period() const {
  return plan.layout.scheme.isDense() ? 1 : kStepGroupSteps;
}

/// The bytes that one step consumes, on average over a period.
int64_t PackedWeights::bytesPerStep() const {
  return plan.layout.sizes().blockBytes(period() * kStepSize) / period();
}

void PackedWeights::seek(Value skipped) {
  lines.clear();
  for (auto [address, start] : llvm::zip(current, starts))
    address = b.advance(start, skipped, bytesPerStep());
}

// Prefetches are spread over the steps, since one burst per block would fill
// the queue and stall.
void PackedWeights::prefetch(int64_t step) {
  if (plan.tile.prefetch == 0)
    return;
  auto linesBefore = [&](int64_t step) {
    return ceilDiv(step < steps ? step * bytesPerStep()
                                : plan.layout.sizes().blockBytes(size),
                   kCacheLineBytes);
  };
  for (Address strip : current)
    for (int64_t line :
         llvm::seq(linesBefore(step), linesBefore(step + plan.span())))
      prefetchAhead(strip + line * kCacheLineBytes);
}

void PackedWeights::prefetchAhead(Address address) {
  const Scheme &scheme = plan.layout.scheme;
  int64_t bits = scheme.isDense() ? 8 * bytesOf(scheme.floats) : scheme.bits;
  b.prefetch(b.advance(address + plan.tile.prefetch, skip, 1),
             bits > plan.tile.l2Bits);
}

/// This column's share of the `vector`th run of one float per channel.
Address PackedWeights::locateFloats(ArrayRef<Address> strips, int64_t vector,
                                    int64_t column) const {
  int64_t perStrip = plan.vectorsPerStrip(), run = plan.layout.floatsBytes();
  return strips[column / perStrip] + vector * run +
         column % perStrip * (run / perStrip);
}

Value PackedWeights::loadFloats(ArrayRef<Address> strips, int64_t vector,
                                int64_t column) {
  FloatKind kind = plan.layout.scheme.floats;
  Type stored = bytesOf(kind) == 1 ? Type(b.getI8Type())
                                   : getFloatType(b.getContext(), kind);
  Value values = b.load(VectorType::get(plan.isa.lanes, stored),
                        locateFloats(strips, vector, column));
  if (bytesOf(kind) == 1)
    return b.widenScales(
        arith::ExtUIOp::create(b, b.registerOf(b.getI32Type()), values), kind);
  return stored.isF32() ? values : arith::ExtFOp::create(b, b.floats(), values);
}

/// The group's scales for `which` 0, and its zeros or biases for 1.
Value PackedWeights::loadFactor(int64_t which, int64_t column) {
  int64_t bits = plan.layout.scheme.levels.bits;
  if (bits == 0)
    return loadFloats(headers, which, column);
  int64_t perStrip = plan.vectorsPerStrip();
  Value bytes =
      b.load(VectorType::get(plan.isa.lanes, b.getI8Type()),
             headers[column / perStrip] + which * bits / 8 * plan.layout.strip +
                 column % perStrip * plan.isa.lanes);
  VectorType words = b.registerOf(b.getI32Type());
  Value inner = arith::ExtSIOp::create(b, words, bytes);
  if (bits == 4)
    inner = arith::AndIOp::create(b,
                                  b.createOrFold<arith::ShRUIOp>(
                                      inner, b.splat(words, double(4 * which))),
                                  b.splat(words, 0xf));
  inner = arith::SIToFPOp::create(b, b.floats(), inner);
  return arith::MulFOp::create(b, inner, loadFloats(outers, which, column));
}

/// Each channel's dense weights at `k` and the next, in its lane.
Value PackedWeights::loadPairs(int64_t k, int64_t column) {
  auto halves = VectorType::get(plan.isa.lanes, b.getI16Type());
  Value first = b.load(halves, locateFloats(current, k, column));
  Value second = b.load(halves, locateFloats(current, k + 1, column));
  return b.bitcast(vector::InterleaveOp::create(b, first, second),
                   b.getBF16Type());
}

Value PackedWeights::loadCodes(int64_t step, int64_t column) {
  Address lanes = b.locateColumn(current, column);
  IndexBuilder::Values sources;
  SmallVector<int64_t, 3> shifts, widths;
  for (Field field : plan.layout.fields(step, steps)) {
    Value &line = lines[{column, field.lineOffset}];
    if (!line)
      line = b.load(b.bytes(), lanes + field.lineOffset);
    sources.push_back(line);
    shifts.push_back(field.shift);
    widths.push_back(field.width);
  }
  return UnpackOp::create(b, b.bytes(), sources, shifts, widths);
}

/// The integers that are multiplied.
Value PackedWeights::unpack(int64_t step, int64_t column) {
  const Scheme &scheme = plan.layout.scheme;
  // AMX takes signed codes, and so needs no starts.
  int64_t centre = !plan.hasStarts || plan.usesAmx() ? plan.centre : 0;
  Value codes = loadCodes(step, column);
  if (scheme.table.isInteger())
    return b.apply<arith::SubIOp>(codes, centre);
  std::array<int8_t, KernelPlan::kPermutedValues> values = {};
  for (uint32_t code : llvm::seq(1U << scheme.bits))
    values[code] = int8_t(int64_t(scheme.table.valueOf(code) / plan.unit) +
                          plan.zero - centre);
  Value table = b.constant(DenseElementsAttr::get(
      VectorType::get(values.size(), b.getI8Type()), ArrayRef(values)));
  return PermuteOp::create(b, b.bytes(), table, codes);
}

Value PackedWeights::matrixHalf(int64_t step, int64_t half, int64_t column) {
  if (half == 1)
    return kept[column];
  // If a block has an odd number of steps, the missing one meets activations of
  // zero, so any codes will do.
  Value first = unpack(step, column);
  Value second = step + 1 < steps ? unpack(step + 1, column) : first;
  std::tie(first, kept[column]) = b.zip(first, second);
  return first;
}

Value PackedWeights::shortPart(int64_t step, int64_t part, int64_t column) {
  if (part == 1)
    return kept[column];
  Value first;
  std::tie(first, kept[column]) = shortCodes[column].decode(
      plan.decoding == KernelPlan::Convert ? unpack(step, column)
                                           : loadCodes(step, column));
  return first;
}

Value PackedWeights::floatPart(int64_t step, int64_t part, int64_t column) {
  if (part == 0)
    floatCodes[column] = {b,
                          plan.decoding == KernelPlan::Convert
                              ? unpack(step, column)
                              : loadCodes(step, column),
                          b.locateColumn(headers, column)};
  return floatCodes[column].getPart(part);
}

/// The values fit bf16, so each is the upper half of its f32.
Value PackedWeights::pairPart(int64_t step, int64_t part, int64_t column) {
  if (plan.layout.scheme.isDense())
    return loadPairs(step * kStepSize + 2 * part, column);
  Value first = b.bitcast(floatPart(step, 2 * part, column), b.getI32Type());
  Value second =
      b.bitcast(floatPart(step, 2 * part + 1, column), b.getI32Type());
  first = arith::ShRUIOp::create(b, first, b.splat(first.getType(), 16));
  return b.bitcast(arith::OrIOp::create(b, first, second), b.getBF16Type());
}

Value PackedWeights::operand(int64_t step, int64_t part, int64_t column) {
  if (plan.multipliesPairs())
    return pairPart(step, part, column);
  if (plan.layout.scheme.isDense())
    return loadFloats(current, step * kStepSize + part, column);
  if (!plan.isInteger)
    return floatPart(step, part, column);
  if (plan.usesShorts)
    return shortPart(step, part, column);
  return plan.usesMatrixDot() ? matrixHalf(step, part, column)
                              : unpack(step, column);
}

Value PackedWeights::scale(int64_t column) {
  Value scale = plan.decoding == KernelPlan::Gather ? b.splat(b.floats(), 1)
                                                    : loadFactor(0, column);
  scale = b.createOrFold<arith::MulFOp>(scale, b.splat(b.floats(), plan.unit));
  if (plan.usesShorts)
    scale = b.createOrFold<arith::MulFOp>(scale, shortCodes[column].unit);
  if (!plan.layout.scheme.sides.factor)
    return scale;
  return arith::MulFOp::create(
      b, scale,
      b.load(b.floats(),
             b.locateColumn(heads, column) + plan.layout.factorOffset()));
}

Value PackedWeights::offset(int64_t column) {
  const Scheme &scheme = plan.layout.scheme;
  Value centre = b.splat(b.floats(), double(plan.centre));
  Value stored = scheme.offset == OffsetKind::None
                     ? b.splat(b.floats(), double(plan.zero))
                     : loadFactor(1, column);
  if (scheme.offset != OffsetKind::Bias)
    return arith::MulFOp::create(
        b, b.createOrFold<arith::SubFOp>(centre, stored), scale(column));
  if (plan.centre == 0)
    return stored;
  return vector::FMAOp::create(b, centre, scale(column), stored);
}

Factors PackedWeights::factors(int64_t column) {
  if (plan.layout.scheme.isDense())
    return {b.splat(b.floats(), 1)};
  return {scale(column), plan.hasOffsetTerm() ? offset(column) : nullptr};
}

/// `codes` has one in each i32 lane.
Value PackedWeights::dequantize(Value codes, int64_t column) {
  const Scheme &scheme = plan.layout.scheme;
  Value values =
      scheme.table.isInteger()
          ? arith::SIToFPOp::create(b, b.floats(), codes)
          : FloatCodes(b, codes, b.locateColumn(headers, column)).getPart(0);
  Value stored = scheme.offset == OffsetKind::None
                     ? b.splat(b.floats(), double(plan.zero))
                     : loadFactor(1, column);
  if (scheme.offset == OffsetKind::Bias)
    return vector::FMAOp::create(b, values, scale(column), stored);
  return arith::MulFOp::create(b, arith::SubFOp::create(b, values, stored),
                               scale(column));
}

namespace {
/// One plane's bits of a code, in the i32 lanes of a line.
struct PickedField {
  Value line, shift;
  int64_t lowBit, width;
};
} // namespace

/// WeightLayout::fields(), for a `k` that is known only when the code runs.
static SmallVector<PickedField, 3> pickFields(KernelBuilder &b, Value k) {
  const WeightLayout &layout = b.plan.layout;
  Blocking cut = layout.blocking();
  Value inGroup = b.rem(k, cut.group), inBlock = b.rem(inGroup, cut.block);
  Value inStepGroup = b.rem(inBlock, kStepGroupSize),
        size = b.index(kStepGroupSize);
  // A step group is short where its row, its group or its block ends.
  if (cut.paddedK(kStepGroupSize) != cut.k)
    for (auto [end, place] :
         {std::pair(cut.k, k), {cut.group, inGroup}, {cut.block, inBlock}})
      size = b.min(size, b.sub(b.index(end), b.sub(place, inStepGroup)));
  Value steps = b.ceilDiv(size, kStepSize),
        step = b.div(inStepGroup, kStepSize);

  SmallVector<PickedField, 3> fields;
  Value line = b.mul(b.div(inBlock, kStepGroupSize), layout.scheme.bits);
  int64_t lowBit = 0;
  for (int64_t plane : layout.planes) {
    Value slot = b.rem(step, 8 / plane), byte = b.rem(inStepGroup, kStepSize);
    Value shift = b.add(b.mul(b.rem(slot, 2), 4), b.mul(b.div(slot, 2), plane));
    shift = arith::IndexCastOp::create(b, b.getI32Type(),
                                       b.add(shift, b.mul(byte, 8)));
    fields.push_back(
        {b.add(line, b.div(step, 8 / plane)),
         vector::BroadcastOp::create(b, b.registerOf(b.getI32Type()), shift),
         lowBit, plane});
    line = b.add(line, b.ceilDiv(b.mul(steps, plane), kStepGroupSteps));
    lowBit += plane;
  }
  return fields;
}

void PackedWeights::pick(KernelBuilder &b, ArrayRef<Address> strips, Value k,
                         function_ref<void(int64_t, Value)> use) {
  const WeightLayout &layout = b.plan.layout;
  Blocking cut = layout.blocking();
  PackedWeights weights(b, strips,
                        {cut.block, 0, 0, b.div(k, cut.group),
                         b.div(b.rem(k, cut.group), cut.block)});
  SmallVector<PickedField, 3> fields = pickFields(b, k);
  VectorType lanes = b.registerOf(b.getI32Type());
  for (int64_t column : llvm::seq(weights.columns)) {
    Address start = b.locateColumn(weights.starts, column);
    Value codes = b.splat(lanes, 0);
    for (auto [line, shift, lowBit, width] : fields) {
      Value bits = b.load(lanes, b.advance(start, line, layout.lineBytes()));
      bits = arith::AndIOp::create(b, arith::ShRUIOp::create(b, bits, shift),
                                   b.splat(lanes, (1 << width) - 1));
      codes = b.add(codes, b.createOrFold<arith::ShLIOp>(
                               bits, b.splat(lanes, double(lowBit))));
    }
    use(column, weights.dequantize(codes, column));
  }
}

//===----------------------------------------------------------------------===//
// StagedWeights
//===----------------------------------------------------------------------===//

void StagedWeights::seek(Value skipped) {
  current = b.advance(start, skipped, plan.stagedStepBytes());
}

Address StagedWeights::locate(int64_t step, int64_t part,
                              int64_t column) const {
  return current + plan.stagedHeaderBytes() + step * plan.stagedStepBytes() +
         (part * columns + column) * plan.vectorBytes();
}

Address StagedWeights::locateFactor(int64_t which, int64_t column) const {
  return start + (which * columns + column) * plan.vectorBytes();
}

Value StagedWeights::operand(int64_t step, int64_t part, int64_t column) {
  return b.load(b.operands(), locate(step, part, column));
}

Factors StagedWeights::factors(int64_t column) {
  if (plan.layout.scheme.isDense())
    return {b.splat(b.floats(), 1)};
  auto load = [&](int64_t which) {
    return b.load(b.floats(), locateFactor(which, column));
  };
  return {load(0), plan.hasOffsetTerm() ? load(1) : nullptr};
}

void StagedWeights::fillFrom(BlockWeights &source) {
  IndexBuilder::Values none;
  source.forEachStep(0, steps, 1, none, [&](int64_t step, Value skipped) {
    seek(skipped);
    source.prefetch(step);
    for (int64_t column : llvm::seq(columns))
      for (int64_t part : llvm::seq(plan.parts()))
        b.store(source.operand(step, part, column), locate(step, part, column));
  });
  seek(nullptr);
  // Stale bytes might be NaN, which the zeros that pad a row would not cancel.
  if (plan.usesAmx())
    b.repeat(
        (plan.stagedSteps(steps * kStepSize) - steps) * plan.parts() * columns,
        [&](Value line) {
          b.store(b.splat(b.bytes(), 0),
                  b.advance(locate(steps, 0, 0), line, plan.vectorBytes()));
        });
  if (plan.layout.scheme.isDense())
    return;
  for (int64_t column : llvm::seq(columns)) {
    Factors factors = source.factors(column);
    b.store(factors.scale, locateFactor(0, column));
    if (factors.offset)
      b.store(factors.offset, locateFactor(1, column));
  }
}
