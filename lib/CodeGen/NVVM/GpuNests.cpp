//===- GpuNests.cpp - The loops around a step group product ---------------===//
//
// Few rows are bound by memory. Their warps split K, load weights straight into
// registers, and meet only once, to add up their totals in a fixed order.
//
// Many rows are bound by the tensor cores. Their warps share the activations,
// and a pipeline of asynchronous copies runs some step groups ahead of them.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/NVVM/GpuKernels.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

namespace {

class GpuNest {
public:
  GpuNest(GpuBuilder &b, const LaunchOperands &launch);

  void stream();
  void stage();

private:
  Address locateStrip(Value strip);
  Address locateStepGroup(Address strip, Value stepGroup);
  Value clampStepGroup(Value stepGroup) {
    return b.min(stepGroup, b.index(fragments.stepGroups - 1));
  }

  void startStage(ActivationTile &rows, Value stepGroup);
  Address locateStage(Value stepGroup);
  Address locateStagedWeights(Value stepGroup, int64_t strip);
  Values loadFactors(Value stepGroup);

  /// Calls `use` with the totals of the lane's two channels, for each strip and
  /// row. The channel and the row count from the warp's first.
  void forEachTotal(
      ArrayRef<Value> totals,
      function_ref<void(Value row, Value channel, ArrayRef<Value>)> use);
  void addUpWarps();
  Value loadBias(Value channel);
  void storeOutput(Value row, Value channel, Value total, bool isF32);
  void forEachOutputType(function_ref<void(bool isF32)> body);

  GpuBuilder &b;
  const GpuPlan &plan;
  const WarpTile &tile;
  const FragmentLayout &fragments;
  const LaunchOperands &launch;
  /// The workgroup's first row, and the warp's first channel and its strips.
  Value firstRow, firstChannel;
  SmallVector<Address> strips;
};

} // namespace

GpuNest::GpuNest(GpuBuilder &b, const LaunchOperands &launch)
    : b(b), plan(b.plan), tile(plan.tile), fragments(plan.fragments),
      launch(launch) {
  // Workgroups with the same weights are neighbours, and so share them in L2.
  Value rowTiles = b.ceilDiv(launch.rows, tile.rows);
  firstRow = b.mul(arith::RemUIOp::create(b, b.block, rowTiles), tile.rows);
  Value first =
      b.mul(arith::DivUIOp::create(b, b.block, rowTiles), plan.strips());
  if (plan.isStaged())
    first = b.add(first, b.mul(b.warp, tile.strips));
  firstChannel = b.mul(first, kMmaChannels);
  for (int64_t next : llvm::seq(tile.strips))
    strips.push_back(locateStrip(b.add(first, b.index(next))));
}

/// A tile that hangs over the end repeats the last strip, and does not store
/// it.
Address GpuNest::locateStrip(Value strip) {
  Value last = b.div(b.sub(launch.n, b.index(1)), kMmaChannels);
  return b.advance(Address{launch.weights} + plan.layout.preludeBytes(),
                   b.min(strip, last), fragments.stripBytes());
}

Address GpuNest::locateStepGroup(Address strip, Value stepGroup) {
  return b.advance(strip + fragments.stepGroupsOffset, stepGroup,
                   fragments.stepGroupBytes());
}

//===----------------------------------------------------------------------===//
// The epilogue
//===----------------------------------------------------------------------===//

void GpuNest::forEachTotal(
    ArrayRef<Value> totals,
    function_ref<void(Value, Value, ArrayRef<Value>)> use) {
  Value row = b.mul(b.rem(b.lane, 4), 2), channel = b.mul(b.div(b.lane, 4), 2);
  for (int64_t strip : llvm::seq(tile.strips)) {
    for (int64_t rowTile : llvm::seq(plan.rowTiles())) {
      ArrayRef<Value> sums =
          totals.slice(4 * (strip * plan.rowTiles() + rowTile), 4);
      for (int64_t next : {0, 1}) {
        Value ownRow = b.add(row, b.index(rowTile * kMmaRows + next));
        use(ownRow, b.add(channel, b.index(strip * kMmaChannels)),
            {sums[next], sums[2 + next]});
      }
    }
  }
}

void GpuNest::forEachOutputType(function_ref<void(bool)> body) {
  b.branch(
      b.less(b.index(0), launch.outputIsF32), [&] { body(true); },
      [&] { body(false); });
}

Value GpuNest::loadBias(Value channel) {
  Address strip = locateStrip(b.div(channel, kMmaChannels));
  return b
      .loadElements(1, b.getF32Type(),
                    b.advance(strip, b.rem(channel, kMmaChannels), 4))
      .front();
}

void GpuNest::storeOutput(Value tileRow, Value tileChannel, Value total,
                          bool isF32) {
  Value row = b.add(firstRow, tileRow),
        channel = b.add(firstChannel, tileChannel);
  Value hasRow = b.less(row, launch.rows);
  b.when(arith::AndIOp::create(b, hasRow, b.less(channel, launch.n)), [&] {
    if (plan.layout.hasBias)
      total = arith::AddFOp::create(b, total, loadBias(channel));
    if (!isF32)
      total = arith::TruncFOp::create(b, b.typeOf(plan.input), total);
    Value position = b.add(arith::MulIOp::create(b, row, launch.n), channel);
    b.storeElements(total, b.advance({launch.output}, position, isF32 ? 4 : 2));
  });
}

//===----------------------------------------------------------------------===//
// Few rows
//===----------------------------------------------------------------------===//

/// Adds up the warps' totals. Where outputs are fewer than threads,
/// neighbouring lanes share an output.
void GpuNest::addUpWarps() {
  int64_t outputs = tile.rows * plan.channels();
  int64_t lanes = std::max<int64_t>(1, plan.threads() / outputs);
  int64_t perLane = tile.warps / lanes;
  Value part = b.rem(b.thread, lanes);
  for (int64_t done = 0; done < outputs; done += plan.threads() / lanes) {
    Value output = b.add(b.div(b.thread, lanes), b.index(done));
    Address first =
        b.advance(b.advance(b.shared, part, plan.bufferBytes()), output, 4);
    Value total;
    for (int64_t next : llvm::seq(perLane)) {
      Value more = b.loadElements(1, b.getF32Type(),
                                  first + next * lanes * plan.bufferBytes())
                       .front();
      total = total ? arith::AddFOp::create(b, total, more) : more;
    }
    total = b.addUpLanes(total, lanes);
    Value row = b.div(output, plan.channels()),
          channel = b.rem(output, plan.channels());
    b.when(b.less(part, b.index(1)), [&] {
      forEachOutputType(
          [&](bool isF32) { storeOutput(row, channel, total, isF32); });
    });
  }
}

void GpuNest::stream() {
  ActivationTile rows(b, launch.input, firstRow, launch.rows);
  Address buffer = b.advance(b.shared, b.warp, plan.bufferBytes());
  Values totals(4 * tile.strips * plan.rowTiles(), b.zero());
  b.loop(b.mul(b.warp, tile.unroll), b.index(fragments.stepGroups),
         tile.warps * tile.unroll, totals, [&](Value first) {
           // All loads are issued before the first is waited for. A step group
           // past the end repeats the last one, and meets activations of zero.
           SmallVector<WeightFragments, 0> weights;
           for (int64_t next : llvm::seq(tile.unroll)) {
             Value stepGroup = b.add(first, b.index(next));
             if (next > 0 && fragments.stepGroups % tile.unroll != 0)
               stepGroup = clampStepGroup(stepGroup);
             for (Address strip : strips) {
               Values words = WeightFragments::loadWords(
                   b, locateStepGroup(strip, stepGroup));
               weights.emplace_back(
                   b, words, WeightFragments::loadFactors(b, strip, stepGroup));
             }
           }
           // The warp must be done with the buffer. Waiting for that here also
           // keeps ptxas from sinking those loads below the wait for the
           // copies.
           b.syncWarp();
           rows.copy(buffer, first, tile.unroll, b.lane, kWarpLanes);
           b.commitCopies();
           b.awaitCopies(0);
           b.syncWarp();
           for (int64_t next : llvm::seq(tile.unroll))
             buildStepGroupProduct(b,
                                   MutableArrayRef(weights).slice(
                                       next * tile.strips, tile.strips),
                                   rows, buffer + next * plan.activationBytes(),
                                   totals);
         });

  applySides(b, launch, strips, firstRow, totals);
  b.syncWarp();
  forEachTotal(totals, [&](Value row, Value channel, ArrayRef<Value> both) {
    b.when(b.less(row, b.index(tile.rows)), [&] {
      b.storeElements(
          both,
          b.advance(b.advance(buffer, row, 4 * plan.channels()), channel, 4));
    });
  });
  b.syncBlock();
  addUpWarps();
}

//===----------------------------------------------------------------------===//
// Many rows
//===----------------------------------------------------------------------===//

Address GpuNest::locateStage(Value stepGroup) {
  return b.advance(b.shared, b.rem(stepGroup, tile.stages), plan.bufferBytes());
}

Address GpuNest::locateStagedWeights(Value stepGroup, int64_t strip) {
  int64_t size = fragments.stepGroupBytes();
  return b.advance(locateStage(stepGroup) + plan.activationBytes() +
                       strip * size,
                   b.warp, tile.strips * size);
}

void GpuNest::startStage(ActivationTile &rows, Value stepGroup) {
  rows.copy(locateStage(stepGroup), stepGroup, 1, b.thread, plan.threads());
  int64_t pieces = fragments.stepGroupBytes() / kPieceBytes;
  for (int64_t done = 0; done < pieces; done += kWarpLanes) {
    Value piece = b.add(b.lane, b.index(done));
    b.when(b.less(piece, b.index(pieces)), [&] {
      for (auto [next, strip] : llvm::enumerate(strips)) {
        Address to = b.advance(locateStagedWeights(stepGroup, int64_t(next)),
                               piece, kPieceBytes);
        b.copyAsync(
            to,
            b.advance(locateStepGroup(strip, stepGroup), piece, kPieceBytes),
            nullptr, /*isReused=*/false);
      }
    });
  }
}

Values GpuNest::loadFactors(Value stepGroup) {
  Values factors;
  for (Address strip : strips)
    factors.append(WeightFragments::loadFactors(b, strip, stepGroup));
  return factors;
}

void GpuNest::stage() {
  ActivationTile rows(b, launch.input, firstRow, launch.rows);
  int64_t ahead = tile.stages - 1;
  for (int64_t stepGroup : llvm::seq(ahead)) {
    if (stepGroup < fragments.stepGroups)
      startStage(rows, b.index(stepGroup));
    b.commitCopies();
  }

  // The loop carries the totals, and then the step group's factors, which are
  // loaded one iteration early.
  size_t count = 4 * tile.strips * plan.rowTiles();
  Values carried(count, b.zero());
  carried.append(loadFactors(b.index(0)));
  size_t perStrip = (carried.size() - count) / tile.strips;
  b.awaitCopies(ahead - 1);
  b.loop(b.index(0), b.index(fragments.stepGroups), 1, carried,
         [&](Value stepGroup) {
           // These loads stay above the barrier, or ptxas would sink them to
           // their first use.
           Values nextFactors =
               loadFactors(clampStepGroup(b.add(stepGroup, b.index(1))));
           // After this barrier, all copies of this step group have landed, and
           // all warps are done with the previous one, whose buffer can be
           // filled again.
           b.syncBlock();
           Value later = b.add(stepGroup, b.index(ahead));
           b.when(b.less(later, b.index(fragments.stepGroups)),
                  [&] { startStage(rows, later); });
           b.commitCopies();

           SmallVector<WeightFragments, 0> weights;
           for (int64_t strip : llvm::seq(tile.strips))
             weights.emplace_back(
                 b,
                 WeightFragments::loadWords(
                     b, locateStagedWeights(stepGroup, strip)),
                 ArrayRef(carried).slice(count + strip * perStrip, perStrip));
           buildStepGroupProduct(b, weights, rows, locateStage(stepGroup),
                                 carried);
           llvm::copy(nextFactors, carried.begin() + count);
           b.awaitCopies(ahead - 1);
         });

  carried.truncate(count);
  applySides(b, launch, strips, firstRow, carried);
  forEachOutputType([&](bool isF32) {
    forEachTotal(carried, [&](Value row, Value channel, ArrayRef<Value> both) {
      for (auto [next, total] : llvm::enumerate(both))
        storeOutput(row, b.add(channel, b.index(int64_t(next))), total, isF32);
    });
  });
}

void qfuse::buildLaunch(GpuBuilder &b, const LaunchOperands &operands) {
  GpuNest nest(b, operands);
  if (b.plan.isStaged())
    nest.stage();
  else
    nest.stream();
}
