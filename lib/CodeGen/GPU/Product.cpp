//===- Product.cpp - What all methods of multiplying share ----------------===//

#include "qfuse/CodeGen/GPU/Product.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

Address Product::locateStrip(Value strip) const {
  Value last = b.div(b.sub(n, b.index(1)), kMmaChannels);
  return b.jump(weights, b.min(strip, last), plan.fragments.stripBytes()) +
         plan.layout.preludeBytes();
}

SmallVector<Address> Product::locateOwnStrips() const {
  Value first = b.div(firstChannel, kMmaChannels);
  if (plan.isStaged())
    first = b.add(first, b.mul(b.warp, plan.tile.strips));
  SmallVector<Address> strips;
  for (int64_t next : llvm::seq(plan.tile.strips))
    strips.push_back(locateStrip(b.add(first, b.index(next))));
  return strips;
}

Address Product::locateStepGroup(Address strip, Value stepGroup) const {
  return b.advance(strip + plan.fragments.stepGroupsOffset, stepGroup,
                   plan.fragments.stepGroupBytes());
}

std::pair<Value, Value> Product::findK(Value paddedK) const {
  const FragmentLayout &fragments = plan.fragments;
  Blocking cut = fragments.cut;
  if (fragments.paddedGroup == cut.group || cut.group == cut.k)
    return {paddedK, b.index(cut.k)};
  Value start = b.mul(b.div(paddedK, fragments.paddedGroup), cut.group);
  Value k = b.add(start, b.rem(paddedK, fragments.paddedGroup));
  return {k, b.min(b.index(cut.k), b.add(start, b.index(cut.group)))};
}

Values Product::readInputs(Value row, Value paddedK, int64_t count) const {
  row = clampRow(row);
  auto [first, end] = findK(paddedK);
  FloatKind kind = plan.input.floats;
  int64_t run = alignsInput(plan.layout) ? count : 1;
  Values inputs;
  for (int64_t done = 0; done < count; done += run) {
    Value k = b.add(first, b.index(done)), isInside = b.less(k, end);
    k = b.select(isInside, k, b.index(0));
    Values floats;
    if (locateInput)
      floats =
          b.getFloats(run, kind, b.advance(locateInput(row), k, bytesOf(kind)));
    while (std::ssize(floats) < run)
      floats.push_back(readInput(row, b.add(k, b.index(std::ssize(floats)))));
    for (Value x : floats)
      inputs.push_back(b.select(isInside, x, b.real(0)));
  }
  return inputs;
}

Address Product::locateTotal(Address totals, Value part, Value row,
                             Value channel) const {
  int64_t rowBytes = 4 * plan.totalsPitch();
  return b.advance(b.advance(b.advance(totals, part, plan.tile.rows * rowBytes),
                             row, rowBytes),
                   channel, 4);
}

void Product::forOwnTotals(function_ref<void(Value, Value)> body) const {
  Value count = b.mul(rows, plan.channels() / plan.tile.clusterSize());
  b.spread(count, [&](Value place) {
    place = b.add(place, b.mul(b.rank, count));
    body(b.div(place, plan.channels()), b.rem(place, plan.channels()));
  });
}

/// The sides that follow the product, and the bias.
static Value applyHead(const Product &product, Value row, Value channel,
                       Value total) {
  DeviceBuilder &b = product.b;
  const WeightLayout &layout = product.plan.layout;
  Address head = b.advance(product.locateStrip(b.div(channel, kMmaChannels)),
                           b.rem(channel, kMmaChannels), 4);
  if (layout.scheme.sides.factor)
    total = b.times(total, b.getFloat(head + layout.factorOffset()));
  Values sum = {total};
  b.repeat(layout.scheme.sides.rank, sum, [&](Value term) {
    Value up =
        b.getFloat(b.advance(head + layout.upOffset(), term, 4 * layout.strip));
    Address terms = product.locateInput(row) + product.plan.input.termsOffset;
    sum[0] = b.fma(up, b.getFloat(b.advance(terms, term, 4)), sum[0]);
  });
  return layout.hasBias ? b.plus(sum[0], b.getFloat(head)) : sum[0];
}

void qfuse::buildProduct(const Product &product,
                         function_ref<void(Value, Value, Value)> finish) {
  DeviceBuilder &b = product.b;
  const GpuPlan &plan = product.plan;
  DeviceBuilder::Scope scope(b);
  Address totals = plan.tile.usesMma()        ? multiplyWithMma(product)
                   : plan.tile.usesMatrices() ? multiplyMatrices(product)
                                              : multiplyInLanes(product);
  b.barrier();
  int64_t parts = plan.tile.clusterSize() > 1 ? 1 : plan.parts();
  product.forOwnTotals([&](Value row, Value own) {
    Value channel = b.add(product.firstChannel, own);
    b.when(b.less(channel, product.n), [&] {
      Value total;
      for (int64_t part : llvm::seq(parts)) {
        Value more =
            b.getFloat(product.locateTotal(totals, b.index(part), row, own));
        total = total ? b.plus(total, more) : more;
      }
      finish(row, channel, applyHead(product, row, channel, total));
    });
  });
  b.barrier();
}
