//===- MmaProduct.cpp - The loops around a step group product -------------===//
//
// Few rows are bound by memory. Their warps split K, load weights straight into
// registers, and meet only once, to add up their totals in a fixed order. So
// do the workgroups of a cluster, through each other's shared memory.
//
// Many rows are bound by the tensor cores. Their warps share the activations,
// and a pipeline of asynchronous copies runs some step groups ahead of them.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/NVVM/StepGroupProduct.h"

#include "qfuse/CodeGen/GPU/LaneWeights.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

namespace {

class MmaProduct {
public:
  explicit MmaProduct(const Product &product)
      : product(product), b(product.b), plan(product.plan), m(b, plan),
        tile(plan.tile), fragments(plan.fragments),
        strips(product.locateOwnStrips()), rows(m, product) {}

  Address build();

private:
  Values stream();
  void joinCluster(Address totals);
  Values stage();

  void startStage(Value stepGroup);
  Address locateStage(Value stepGroup);
  Address locateStagedWeights(Value stepGroup, int64_t strip);
  Values loadFactors(Value stepGroup);

  const Product &product;
  DeviceBuilder &b;
  const GpuPlan &plan;
  MmaBuilder m;
  const WarpTile &tile;
  const FragmentLayout &fragments;
  SmallVector<Address> strips;
  ActivationTile rows;
  Address buffers;
};

} // namespace

//===----------------------------------------------------------------------===//
// Few rows
//===----------------------------------------------------------------------===//

Values MmaProduct::stream() {
  Address buffer = b.advance(buffers, b.warp, plan.bufferBytes());
  Values totals(4 * tile.strips * plan.rowTiles(), b.real(0));
  Value own = b.add(b.warp, b.mul(b.rank, tile.warps));
  b.loop(b.mul(own, tile.unroll), b.index(fragments.stepGroups),
         tile.spans * plan.stride(), totals, [&](Value first) {
           // All loads are issued before the first is waited for. A step group
           // past the end repeats the last one, and meets activations of zero.
           SmallVector<WeightFragments, 0> weights;
           for (int64_t next : llvm::seq(tile.unroll)) {
             Value stepGroup = b.add(first, b.index(next));
             if (next > 0 && fragments.stepGroups % tile.unroll != 0)
               stepGroup = product.clampStepGroup(stepGroup);
             for (Address strip : strips) {
               Values words = LaneWeights::loadWords(
                   b, plan, product.locateStepGroup(strip, stepGroup), b.lane);
               weights.emplace_back(
                   m, strip, words,
                   WeightFragments::loadFactors(m, strip, stepGroup));
             }
           }
           // The warp must be done with the buffer. Waiting for that here also
           // keeps ptxas from sinking those loads below the wait for the
           // copies.
           m.syncWarp();
           rows.copy(buffer, first, tile.unroll, b.lane, kWarpLanes);
           m.commitCopies();
           m.awaitCopies(0);
           m.syncWarp();
           for (int64_t next : llvm::seq(tile.unroll))
             buildStepGroupProduct(m,
                                   MutableArrayRef(weights).slice(
                                       next * tile.strips, tile.strips),
                                   rows, buffer + next * plan.activationBytes(),
                                   totals);
         });

  return totals;
}

// No other workgroup reads this one's share, so its sums can replace it.
void MmaProduct::joinCluster(Address totals) {
  m.syncCluster();
  product.forOwnTotals([&](Value row, Value channel) {
    Value total = b.real(0);
    for (int64_t part : llvm::seq(tile.spans * tile.warps))
      total = b.plus(total, m.getRemote(product.locateTotal(
                                            totals, b.index(part % tile.warps),
                                            row, channel),
                                        part / tile.warps));
    b.put(total, product.locateTotal(totals, nullptr, row, channel));
  });
  m.syncCluster();
}

//===----------------------------------------------------------------------===//
// Many rows
//===----------------------------------------------------------------------===//

Address MmaProduct::locateStage(Value stepGroup) {
  return b.advance(buffers, b.rem(stepGroup, tile.stages), plan.bufferBytes());
}

Address MmaProduct::locateStagedWeights(Value stepGroup, int64_t strip) {
  int64_t size = fragments.stepGroupBytes();
  return b.advance(locateStage(stepGroup) + plan.activationBytes() +
                       strip * size,
                   b.warp, tile.strips * size);
}

void MmaProduct::startStage(Value stepGroup) {
  rows.copy(locateStage(stepGroup), stepGroup, 1, b.thread, b.threads);
  int64_t pieces = fragments.stepGroupBytes() / kPieceBytes;
  for (int64_t done = 0; done < pieces; done += kWarpLanes) {
    Value piece = b.add(b.lane, b.index(done));
    b.when(b.less(piece, b.index(pieces)), [&] {
      for (auto [next, strip] : llvm::enumerate(strips)) {
        Address to = b.advance(locateStagedWeights(stepGroup, int64_t(next)),
                               piece, kPieceBytes);
        m.copyAsync(to,
                    b.advance(product.locateStepGroup(strip, stepGroup), piece,
                              kPieceBytes),
                    nullptr, /*isReused=*/false);
      }
    });
  }
}

Values MmaProduct::loadFactors(Value stepGroup) {
  Values factors;
  for (Address strip : strips)
    factors.append(WeightFragments::loadFactors(m, strip, stepGroup));
  return factors;
}

Values MmaProduct::stage() {
  int64_t ahead = tile.stages - 1;
  for (int64_t stepGroup : llvm::seq(ahead)) {
    if (stepGroup < fragments.stepGroups)
      startStage(b.index(stepGroup));
    m.commitCopies();
  }

  // The loop carries the totals, and then the step group's factors, which are
  // loaded one iteration early.
  size_t count = 4 * tile.strips * plan.rowTiles();
  Values carried(count, b.real(0));
  carried.append(loadFactors(b.index(0)));
  size_t perStrip = (carried.size() - count) / tile.strips;
  m.awaitCopies(ahead - 1);
  b.loop(b.index(0), b.index(fragments.stepGroups), 1, carried,
         [&](Value stepGroup) {
           // These loads stay above the barrier, or ptxas would sink them to
           // their first use.
           Values nextFactors = loadFactors(
               product.clampStepGroup(b.add(stepGroup, b.index(1))));
           if (tile.method == Method::Wgmma)
             m.publishToWgmma();
           // After this barrier, all copies of this step group have landed, and
           // all warps are done with the previous one, whose buffer can be
           // filled again.
           b.barrier();
           Value later = b.add(stepGroup, b.index(ahead));
           b.when(b.less(later, b.index(fragments.stepGroups)),
                  [&] { startStage(later); });
           m.commitCopies();

           SmallVector<WeightFragments, 0> weights;
           for (int64_t strip : llvm::seq(tile.strips))
             weights.emplace_back(
                 m, strips[strip],
                 LaneWeights::loadWords(
                     b, plan, locateStagedWeights(stepGroup, strip), b.lane),
                 ArrayRef(carried).slice(count + strip * perStrip, perStrip));
           buildStepGroupProduct(m, weights, rows, locateStage(stepGroup),
                                 carried);
           llvm::copy(nextFactors, carried.begin() + count);
           m.awaitCopies(ahead - 1);
         });

  carried.truncate(count);
  return carried;
}

// Sum 2c + r of a lane belongs to its channel c and its row r.
Address MmaProduct::build() {
  Values totals;
  {
    DeviceBuilder::Scope scope(b);
    buffers = b.takeShared(
        plan.bufferBytes() * (plan.isStaged() ? tile.stages : tile.warps),
        tile.method == Method::Wgmma ? kSwizzleBytes : kPieceBytes);
    totals = plan.isStaged() ? stage() : stream();
    b.barrier();
  }
  Address result = b.takeShared(plan.totalsBytes());
  Value channel = b.mul(b.div(b.lane, kChannelLanes), 2);
  if (plan.isStaged())
    channel = b.add(channel, b.mul(b.warp, tile.strips * kMmaChannels));
  for (int64_t rowTile : llvm::seq(plan.rowTiles())) {
    for (int64_t next : {0, 1}) {
      Value row = b.add(b.mul(b.rem(b.lane, kChannelLanes), 2),
                        b.index(rowTile * kMmaRows + next));
      b.when(b.less(row, b.index(tile.rows)), [&] {
        Address first = product.locateTotal(
            result, plan.isStaged() ? nullptr : b.warp, row, channel);
        for (int64_t strip : llvm::seq(tile.strips)) {
          int64_t quad = 4 * (strip * plan.rowTiles() + rowTile);
          b.put({totals[quad + next], totals[quad + 2 + next]},
                first + 4 * strip * kMmaChannels);
        }
      });
    }
  }
  if (tile.spans > 1)
    joinCluster(result);
  return result;
}

Address qfuse::multiplyWithMma(const Product &product) {
  return MmaProduct(product).build();
}
