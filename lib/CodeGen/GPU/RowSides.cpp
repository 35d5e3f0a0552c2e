//===- RowSides.cpp - Preparing an input, and looking up a channel --------===//

#include "qfuse/CodeGen/GPU/LaneWeights.h"
#include "qfuse/CodeGen/GPU/Product.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// A row is prepared in spans of so many floats, or of one rotation.
static constexpr int64_t kPreparedSpan = 2048;

static Value normalizeRotation(DeviceBuilder &b, const Sides &sides, Value x) {
  return sides.rotation
             ? b.times(x, b.real(1 / std::sqrt(double(sides.rotation))))
             : x;
}

// Each warp adds up one term of down * x, so a larger rank takes several
// workgroups for each row. They all prepare it, and the first stores it.
void qfuse::prepareRow(DeviceBuilder &b, const WeightLayout &layout,
                       const PackedRow &packed, Value weights,
                       function_ref<Value(Value)> read, Address into,
                       Value preparer) {
  const Sides &sides = layout.scheme.sides;
  auto readWithSides = [&](Value k) {
    Value from = k;
    // A damaged weights file must not lead outside the row.
    if (sides.order)
      from = b.toIndex(arith::MinUIOp::create(
          b, b.get(b.getI32Type(), b.advance({weights}, k, 4)),
          b.word(layout.k - 1)));
    Value x = read(from);
    if (sides.gains)
      x = b.times(x, b.getFloat(b.advance(
                         Address{weights} + layout.gainsOffset(), k, 4)));
    return normalizeRotation(b, sides, x);
  };

  int64_t lanes = b.threads / kPreparedTerms;
  Value term = b.add(b.mul(preparer, kPreparedTerms), b.div(b.thread, lanes));
  Value hasTerm = b.less(term, b.index(sides.rank)),
        lane = b.rem(b.thread, lanes);
  Address down =
      b.jump(weights, term, layout.preludeRowBytes()) + layout.downOffset();
  Values sum = {b.real(0)};
  {
    DeviceBuilder::Scope scope(b);
    int64_t span = std::min(layout.k, std::max(kPreparedSpan, sides.rotation));
    Address floats = b.takeShared(4 * span);
    b.loop(b.index(0), b.index(layout.k), span, sum, [&](Value first) {
      Value size = b.min(b.index(span), b.sub(b.index(layout.k), first));
      b.spread(size, [&](Value k) {
        b.put(readWithSides(b.add(first, k)), b.advance(floats, k, 4));
      });
      b.barrier();
      b.rotate(floats, size, sides.rotation, sides.radix());
      b.spread(b.select(b.isZero(preparer), size, b.index(0)), [&](Value k) {
        b.putFloat(b.getFloat(b.advance(floats, k, 4)), packed.floats,
                   b.advance(into, b.add(first, k), bytesOf(packed.floats)));
      });
      if (sides.rank != 0)
        b.loop(lane, b.select(hasTerm, size, b.index(0)), lanes, sum,
               [&](Value k) {
                 Value factor = b.getFloat(b.advance(down, b.add(first, k), 4));
                 sum[0] =
                     b.fma(factor, b.getFloat(b.advance(floats, k, 4)), sum[0]);
               });
      b.barrier();
    });
  }
  if (sides.rank == 0)
    return;
  Value total = b.addUp(sum[0], lanes);
  b.when(b.both(hasTerm, b.isZero(lane)),
         [&] { b.put(total, b.advance(into + packed.termsOffset, term, 4)); });
}

// A thread decodes what one lane would, and keeps one of its two channels.
void qfuse::lookUpChannel(DeviceBuilder &b, const WeightLayout &layout,
                          Value weights, Value channel, Address into) {
  const Sides &sides = layout.scheme.sides;
  GpuPlan plan(layout, Activations::F32, b.tile);
  Product product{b, plan, weights, b.add(channel, b.index(1))};
  Address strip = product.locateStrip(b.div(channel, kMmaChannels));
  Value own = b.rem(channel, kMmaChannels), isFirst = b.isZero(b.rem(own, 2));
  Address head = b.advance(strip, own, 4);
  DeviceBuilder::Scope scope(b);
  Address table = LaneWeights::buildTable(b, plan);
  b.barrier();
  b.spread(plan.fragments.stepGroups * kChannelLanes, [&](Value task) {
    Value stepGroup = b.div(task, kChannelLanes),
          lane = b.rem(task, kChannelLanes);
    LaneWeights codes(b, plan, table, strip, stepGroup,
                      b.add(b.mul(b.div(own, 2), kChannelLanes), lane));
    Value start =
        b.add(b.mul(stepGroup, kFragmentStepGroupSize), b.mul(lane, 2));
    for (int64_t place : llvm::seq(kLaneSize)) {
      int64_t block = place / codes.placesPerBlock();
      Values both =
          llvm::map_to_vector(llvm::seq<int64_t>(2), [&](int64_t which) {
            Value x = codes.getValue(place, which),
                  scale = codes.getScale(block, which);
            return plan.hasOffsetTerm()
                       ? b.fma(x, scale, codes.getOffset(block, which))
                       : b.times(x, scale);
          });
      Value x = b.select(isFirst, both[0], both[1]);
      auto [k, end] =
          product.findK(b.add(start, b.index(LaneWeights::findK(place))));
      b.when(b.less(k, end), [&, k = k] { b.put(x, b.advance(into, k, 4)); });
    }
  });
  b.barrier();
  if (sides == Sides())
    return;
  b.spread(layout.k, [&](Value k) {
    Values x = {b.getFloat(b.advance(into, k, 4))};
    if (sides.factor)
      x[0] = b.times(x[0], b.getFloat(head + layout.factorOffset()));
    b.repeat(sides.rank, x, [&](Value term) {
      Value up = b.getFloat(
          b.advance(head + layout.upOffset(), term, 4 * layout.strip));
      Address down = b.advance(Address{weights} + layout.downOffset(), term,
                               layout.preludeRowBytes());
      x[0] = b.fma(up, b.getFloat(b.advance(down, k, 4)), x[0]);
    });
    b.put(normalizeRotation(b, sides, x[0]), b.advance(into, k, 4));
  });
  // The Hadamard matrices are symmetric, so a weight's row is rotated as an
  // input is.
  b.barrier();
  b.rotate(into, b.index(layout.k), sides.rotation, sides.radix());
}
