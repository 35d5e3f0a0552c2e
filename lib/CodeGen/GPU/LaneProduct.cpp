//===- LaneProduct.cpp - Multiplying in each lane's registers -------------===//
//
// The workgroup puts a span of its inputs into shared memory, in "records": the
// 16 inputs that one lane meets in a step group, in the order of its places.
//
//     floats   16 f32, and with a bias each block's sum
//     bytes    16 high bytes, 16 low bytes, and each block's scale and sum
//
// Two bytes keep 15 bits of a block's largest input, so no outlier needs care.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/GPU/LaneWeights.h"
#include "qfuse/CodeGen/GPU/Product.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// The largest input of a block becomes this, whose high byte is 127.
static constexpr double kLargestInput = 127 * 256;

namespace {
class LaneProduct {
public:
  explicit LaneProduct(const Product &product)
      : product(product), b(product.b), plan(product.plan), tile(plan.tile),
        blocks(plan.blocksPerStepGroup()), size(kLaneSize / blocks) {}

  Address build();

private:
  Address locateRecord(Value stepGroup, Value row, Value lane);
  void storeBytes(ArrayRef<Value> inputs, Address record);
  void stage(Value firstStepGroup);
  void addFloats(MutableArrayRef<LaneWeights> strips, Address record,
                 MutableArrayRef<Value> totals);
  void addBytes(MutableArrayRef<LaneWeights> strips, Address record,
                MutableArrayRef<Value> totals);

  const Product &product;
  DeviceBuilder &b;
  const GpuPlan &plan;
  const WarpTile &tile;
  /// A lane's blocks in a step group, and its places in each.
  int64_t blocks, size;
  Address records;
};
} // namespace

Address LaneProduct::locateRecord(Value stepGroup, Value row, Value lane) {
  Address rows = b.advance(records, stepGroup, plan.stepGroupRecordsBytes());
  return b.advance(b.advance(rows, row, kChannelLanes * plan.recordBytes()),
                   lane, plan.recordBytes());
}

void LaneProduct::storeBytes(ArrayRef<Value> inputs, Address record) {
  Values highs(kFragmentSteps, b.word(0)), lows = highs, factors;
  for (int64_t first = 0; first < kLaneSize; first += size) {
    // `poison` stays 0 unless an input is a NaN or an infinity.
    Value largest = b.real(1e-30), poison = b.real(0), sum = b.word(0);
    for (Value x : inputs.slice(first, size)) {
      largest = b.atLeast(largest, math::AbsFOp::create(b, x));
      poison = b.fma(x, b.real(0), poison);
    }
    Value factor = b.over(b.real(kLargestInput), largest);
    for (int64_t place : llvm::seq(first, first + size)) {
      // Adding this leaves the nearest integer in the low bits.
      Value rounder = b.real(3 << 22);
      Value whole = b.sub(
          b.bitcast(b.fma(inputs[place], factor, rounder), b.getI32Type()),
          b.bitcast(rounder, b.getI32Type()));
      sum = b.add(sum, whole);
      int64_t bit = place % 2 * 16 + place / 2 % 2 * 8;
      Value &high = highs[place / 4], &low = lows[place / 4];
      high = b.merge(high, b.mask(b.shift(b.add(whole, b.word(128)), 8 - bit),
                                  0xffU << bit));
      low = b.merge(low, b.mask(b.shift(whole, -bit), 0xffU << bit));
    }
    factors.push_back(b.fma(largest, b.real(1 / kLargestInput), poison));
    factors.push_back(arith::SIToFPOp::create(b, b.getF32Type(), sum));
  }
  b.put(highs, record);
  b.put(lows, record + 16);
  b.put(factors, record + 32);
}

void LaneProduct::stage(Value firstStepGroup) {
  b.spread(plan.spanStepGroups() * tile.rows * kChannelLanes, [&](Value task) {
    Value lane = b.rem(task, kChannelLanes), line = b.div(task, kChannelLanes);
    Value row = b.rem(line, tile.rows), stepGroup = b.div(line, tile.rows);
    Value start =
        b.mul(b.add(firstStepGroup, stepGroup), kFragmentStepGroupSize);
    start = b.add(start, b.mul(lane, 2));
    Values inputs;
    for (int64_t place = 0; place < kLaneSize; place += 2)
      inputs.append(product.readInputs(
          row, b.add(start, b.index(LaneWeights::findK(place))), 2));
    Address record = locateRecord(stepGroup, row, lane);
    if (plan.usesBytes())
      return storeBytes(inputs, record);
    for (int64_t first = 0; plan.hasOffsetTerm() && first < kLaneSize;
         first += size)
      inputs.push_back(std::accumulate(
          inputs.begin() + first + 1, inputs.begin() + first + size,
          inputs[first], [&](Value x, Value y) { return b.plus(x, y); }));
    b.put(inputs, record);
  });
}

// The weights' values do not depend on the row, so CSE leaves each once.
void LaneProduct::addFloats(MutableArrayRef<LaneWeights> strips, Address record,
                            MutableArrayRef<Value> totals) {
  Values inputs = b.getMany(kLaneSize, b.getF32Type(), record), sums;
  if (plan.hasOffsetTerm())
    sums = b.getMany(blocks, b.getF32Type(), record + 4 * kLaneSize);
  for (auto [cell, total] : llvm::enumerate(totals)) {
    LaneWeights &weights = strips[cell / 2];
    auto channel = int64_t(cell % 2);
    for (int64_t block : llvm::seq(blocks)) {
      Value dot = b.real(0);
      for (int64_t place : llvm::seq(block * size, (block + 1) * size))
        dot = b.fma(weights.getValue(place, channel), inputs[place], dot);
      if (plan.hasOffsetTerm())
        total = b.fma(weights.getOffset(block, channel), sums[block], total);
      total = b.fma(weights.getScale(block, channel), dot, total);
    }
  }
}

void LaneProduct::addBytes(MutableArrayRef<LaneWeights> strips, Address record,
                           MutableArrayRef<Value> totals) {
  Values words = b.getMany(2 * kFragmentSteps, b.getI32Type(), record);
  Values factors = b.getMany(2 * blocks, b.getF32Type(), record + 32);
  for (auto [cell, total] : llvm::enumerate(totals)) {
    LaneWeights &weights = strips[cell / 2];
    auto channel = int64_t(cell % 2);
    for (int64_t block : llvm::seq(blocks)) {
      Value dot = b.word(0);
      for (int64_t byte : {0, 1}) {
        dot = b.shift(dot, -8);
        for (int64_t step : llvm::seq(block * size / 4, (block + 1) * size / 4))
          dot = DotBytesOp::create(b, dot, weights.getBytes(step, channel),
                                   words[byte * kFragmentSteps + step]);
      }
      Value sum = factors[2 * block + 1];
      Value shift =
          b.createOrFold<arith::SubFOp>(b.real(double(weights.getByteCentre())),
                                        weights.getCentre(block, channel));
      Value own =
          b.fma(shift, sum, arith::SIToFPOp::create(b, b.getF32Type(), dot));
      own = b.times(own, weights.getScale(block, channel));
      if (plan.hasOffsetTerm())
        own = b.fma(weights.getOffset(block, channel), sum, own);
      total = b.fma(own, factors[2 * block], total);
    }
  }
}

Address LaneProduct::build() {
  int64_t span = plan.spanStepGroups(), perRow = 2 * tile.strips;
  Values totals(tile.rows * perRow, b.real(0));
  Value lane = b.rem(b.lane, kChannelLanes);
  {
    DeviceBuilder::Scope scope(b);
    Address table = LaneWeights::buildTable(b, plan);
    records = b.takeShared(span * plan.stepGroupRecordsBytes());
    SmallVector<Address> strips = product.locateOwnStrips();
    Value own = plan.isStaged() ? b.index(0) : b.mul(b.warp, tile.unroll);
    b.repeat(
        ceilDiv(plan.fragments.stepGroups, span), totals, [&](Value number) {
          Value first = number ? b.mul(number, span) : b.index(0);
          stage(first);
          b.barrier();
          Value count = b.min(b.index(span),
                              b.sub(b.index(plan.fragments.stepGroups), first));
          b.loop(own, count, plan.stride(), totals, [&](Value at) {
            // All loads come before the first use. A step group past the end
            // repeats the last one, and meets inputs of zero.
            SmallVector<LaneWeights, 0> weights;
            for (int64_t next : llvm::seq(tile.unroll))
              for (Address strip : strips)
                weights.emplace_back(b, plan, table, strip,
                                     product.clampStepGroup(b.add(
                                         b.add(first, at), b.index(next))),
                                     b.lane);
            for (int64_t next : llvm::seq(tile.unroll))
              for (int64_t row : llvm::seq(tile.rows))
                (this->*(plan.usesBytes() ? &LaneProduct::addBytes
                                          : &LaneProduct::addFloats))(
                    MutableArrayRef(weights).slice(next * tile.strips,
                                                   tile.strips),
                    locateRecord(b.add(at, b.index(next)), b.index(row), lane),
                    MutableArrayRef(totals).slice(row * perRow, perRow));
          });
          b.barrier();
        });
  }

  Address result = b.takeShared(plan.totalsBytes());
  Value part = lane, channel = b.mul(b.div(b.lane, kChannelLanes), 2);
  if (plan.isStaged())
    channel = b.add(channel, b.mul(b.warp, tile.strips * kMmaChannels));
  else
    part = b.add(part, b.mul(b.warp, kChannelLanes));
  for (int64_t row : llvm::seq(tile.rows))
    for (int64_t strip : llvm::seq(tile.strips))
      b.put(ArrayRef(totals).slice(row * perRow + 2 * strip, 2),
            product.locateTotal(result, part, b.index(row), channel) +
                4 * strip * kMmaChannels);
  return result;
}

Address qfuse::multiplyInLanes(const Product &product) {
  return LaneProduct(product).build();
}
