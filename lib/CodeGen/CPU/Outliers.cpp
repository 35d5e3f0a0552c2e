//===- Outliers.cpp - The inputs that int8 leaves out ---------------------===//
//
// Trained models have a few inputs that are dozens of times the rest. As int8,
// each would set the scale of its block, and round the others to almost
// nothing. So packing lists the inputs that are far above the largest of a
// typical span, and each is then multiplied by its own dequantized weights, in
// f32.
//
// A row's outliers depend on that row alone, so its results do not depend on
// the rows beside it, or on the instruction set.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/CPU/Kernels.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// What doubling a float adds to its bits. The bits are thus a logarithm, and
/// their mean is a geometric mean.
static constexpr int64_t kOctave = 1 << 23;
/// The limit is 2.5 times a typical span's largest input. A Gaussian row then
/// has no outlier, and SmolLM2's have about three in a thousand.
static constexpr int64_t kMargin = kOctave * 4 / 3;

namespace {

/// Magnitudes are held as their floats' bits, in values of type index.
class OutlierSearch {
public:
  OutlierSearch(KernelBuilder &b, const PackOperands &pack)
      : b(b), pack(pack) {}

  Value findTypical();
  /// Lists the inputs over `limit` as far as there is room, and returns how
  /// many there are in all.
  Value list(Value limit);

private:
  void forEachSpan(Values &carried,
                   function_ref<void(Value k, Value bits)> body);
  void store(Value value, Value entry, int64_t byte);

  KernelBuilder &b;
  const PackOperands &pack;
};

} // namespace

static Value toI32(KernelBuilder &b, Value index) {
  return arith::IndexCastOp::create(b, b.getI32Type(), index);
}

static Value toIndex(KernelBuilder &b, Value integer) {
  return arith::IndexCastOp::create(b, b.getIndexType(), integer);
}

static Address locateList(KernelBuilder &b, const KernelPlan &plan,
                          Value packed, Value slot) {
  return b.locateSideBuffer(plan, packed, slot) + plan.outliersOffset();
}

void OutlierSearch::forEachSpan(Values &carried,
                                function_ref<void(Value, Value)> body) {
  auto visit = [&](Value k, int64_t size) {
    body(k, b.magnitudeBits(b.loadPieces(pack.input, pack.row, {nullptr, k},
                                         size, kOutlierSpan)[0]));
  };
  int64_t rest = b.plan.layout.k % kOutlierSpan;
  Value end = b.index(b.plan.layout.k - rest);
  b.loop(b.index(0), end, kOutlierSpan, carried,
         [&](Value k) { visit(k, kOutlierSpan); });
  if (rest != 0)
    visit(end, rest);
}

/// Spans of zeros do not count, since any scale suits them.
Value OutlierSearch::findTypical() {
  Value zero = b.index(0), one = b.index(1);
  Values totals = {zero, zero};
  forEachSpan(totals, [&](Value, Value bits) {
    Value largest = toIndex(
        b, vector::ReductionOp::create(b, vector::CombiningKind::MAXSI, bits));
    totals = {b.add(totals[0], largest), b.add(totals[1], b.min(largest, one))};
  });
  return arith::DivUIOp::create(b, totals[0],
                                arith::MaxSIOp::create(b, totals[1], one));
}

void OutlierSearch::store(Value value, Value entry, int64_t byte) {
  for (const auto &[packed, plan] : pack.targets)
    b.store(value, b.advance(locateList(b, plan, packed, pack.slot) + byte,
                             entry, kOutlierBytes));
}

Value OutlierSearch::list(Value limit) {
  Type i32 = b.getI32Type();
  Value one = b.index(1), room = b.index(b.plan.maxOutliers());
  Value limits = vector::BroadcastOp::create(
      b, VectorType::get(kOutlierSpan, i32), toI32(b, limit));
  Values count = {b.index(0)};
  forEachSpan(count, [&](Value first, Value bits) {
    Values mask = {
        vector::ExtractOp::create(b, b.bitcast(b.less(limits, bits), i32), 0)};
    Value end = b.add(count[0], toIndex(b, LLVM::CtPopOp::create(b, mask[0])));
    b.loop(count[0], b.min(end, room), 1, mask, [&](Value found) {
      Value lane = LLVM::CountTrailingZerosOp::create(b, i32, mask[0],
                                                      /*is_zero_poison=*/true);
      Value k = b.add(first, toIndex(b, lane)), entry = b.add(found, one);
      store(toI32(b, k), entry, 0);
      store(memref::LoadOp::create(b, pack.input, ValueRange{pack.row, k}),
            entry, 4);
      mask[0] =
          arith::AndIOp::create(b, mask[0], b.sub(mask[0], b.splat(i32, 1)));
    });
    count[0] = end;
  });
  store(toI32(b, count[0]), nullptr, 0);
  return count[0];
}

// A row with too many outliers raises its limit by ever larger steps, until
// they fit the list.
Value qfuse::buildOutlierSearch(KernelBuilder &b, const PackOperands &pack) {
  OutlierSearch search(b, pack);
  Values starts = {b.add(search.findTypical(), b.index(kMargin)),
                   b.index(kOctave / 8)};
  auto loop = scf::WhileOp::create(b, ValueRange(starts).getTypes(), starts,
                                   nullptr, nullptr);
  Block *test = loop.getBeforeBody(), *raise = loop.getAfterBody();
  b.setInsertionPointToStart(test);
  Value limit = b.min(test->getArgument(0), b.index(INT32_MAX));
  Value isOver = b.less(b.index(b.plan.maxOutliers()), search.list(limit));
  scf::ConditionOp::create(b, isOver, ValueRange{limit, test->getArgument(1)});
  b.setInsertionPointToStart(raise);
  Value step = raise->getArgument(1);
  scf::YieldOp::create(
      b, ValueRange{b.add(raise->getArgument(0), step), b.mul(step, 2)});
  b.setInsertionPointAfter(loop);
  return toI32(b, loop.getResult(0));
}

/// Adds a register for each column to the panel's channels of one output row.
static void addToOutput(KernelBuilder &b, const RunOperands &run, Value row,
                        ArrayRef<Value> sums, Address spill) {
  int64_t strip = b.plan.layout.strip, lanes = b.plan.isa.lanes;
  Value line = b.add(run.firstRow, row), first = b.mul(run.firstStrip, strip);
  Value channels = b.sub(b.min(memref::DimOp::create(b, run.output, b.index(1)),
                               b.mul(run.endStrip, strip)),
                         first);
  auto add = [&](Value sum, Value channel) {
    Values at = {line, b.add(first, channel)};
    Value old = vector::LoadOp::create(b, cast<VectorType>(sum.getType()),
                                       run.output, at);
    vector::StoreOp::create(b, arith::AddFOp::create(b, old, sum), run.output,
                            at);
  };
  auto addRegisters = [&] {
    for (auto [column, sum] : llvm::enumerate(sums))
      add(sum, b.index(int64_t(column) * lanes));
  };
  auto addLanes = [&] {
    for (auto [column, sum] : llvm::enumerate(sums))
      b.store(sum, spill + int64_t(column) * b.plan.vectorBytes());
    b.loop(b.index(0), channels, 1, [&](Value channel) {
      add(b.load(VectorType::get(1, b.getF32Type()),
                 b.advance(spill, channel, 4)),
          channel);
    });
  };
  b.branch(b.less(channels, b.index(kPanelChannels)), addLanes, addRegisters);
}

/// The output's rows lie too far apart for the hardware's prefetcher, and evict
/// each other from the nearer caches.
static void prefetchOutput(KernelBuilder &b, const RunOperands &run,
                           Value row) {
  constexpr int64_t kRowsAhead = 4;
  Value line = b.add(run.firstRow, b.min(b.add(row, b.index(kRowsAhead)),
                                         b.sub(run.rows, b.index(1))));
  Value first = b.mul(run.firstStrip, b.plan.layout.strip);
  for (int64_t channel = 0; channel < kPanelChannels;
       channel += kCacheLineBytes / 4)
    memref::PrefetchOp::create(
        b, run.output, ValueRange{line, b.add(first, b.index(channel))},
        /*isWrite=*/true, /*localityHint=*/3, /*isDataCache=*/true);
}

/// One row is bound by memory, which must not idle meanwhile. So each outlier
/// asks for a few more lines of the next panel, from where `tile` has got to.
static void prefetchNextPanel(KernelBuilder &b, const RunOperands &run,
                              const Tile &tile, Value outlier) {
  constexpr int64_t kLinesPerOutlier = 8;
  const WeightLayout &layout = b.plan.layout;
  int64_t lines = ceilDiv(kLinesPerOutlier, tile.strips);
  Address next =
      b.advance(b.locateStrip(run.weights, run.endStrip) + tile.prefetch,
                outlier, lines * kCacheLineBytes);
  for (int64_t strip : llvm::seq(tile.strips))
    for (int64_t line : llvm::seq(lines))
      b.prefetch(next + (strip * layout.stripBytes() + line * kCacheLineBytes),
                 layout.scheme.bits > tile.l2Bits);
}

namespace {
/// A panel's dequantized weights at recent k. Most rows have their outliers at
/// the same few k.
class RecentWeights {
public:
  RecentWeights(KernelBuilder &b, const RunOperands &run)
      : b(b), strips(b.locateStrips(run.weights, run.firstStrip, run.endStrip)),
        places(b.allocateOnStack(4 * kSlots)),
        weights(b.allocateOnStack(4 * kPanelChannels * kSlots)) {
    b.store(b.splat(VectorType::get(kSlots, b.getI32Type()), -1), places);
  }

  /// Where a register for each column lies.
  Address find(Value k) {
    Value slot = b.rem(b.add(k, b.mul(b.div(k, kSlots), kStride)), kSlots);
    Address place = b.advance(places, slot, 4),
            found = b.advance(weights, slot, 4 * kPanelChannels);
    Value isOther =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ne, toI32(b, k),
                              b.loadScalar(b.getI32Type(), place));
    b.when(isOther, [&] {
      b.store(toI32(b, k), place);
      PackedWeights::pick(b, strips, k, [&](int64_t column, Value values) {
        b.store(values, found + column * b.plan.vectorBytes());
      });
    });
    return found;
  }

private:
  /// The stride spreads the same channel of several heads over the slots.
  static constexpr int64_t kSlots = 64, kStride = 5;

  KernelBuilder &b;
  SmallVector<Address> strips;
  Address places, weights;
};
} // namespace

// Takes a whole panel at once, so that its strips share the arithmetic that
// locates a weight. The loop nest has just read them, so they are in the cache.
void qfuse::buildOutlierProduct(KernelBuilder &b, const RunOperands &run,
                                const KernelPlan &oneRow) {
  Value zero = b.index(0);
  Address spill = b.allocateOnStack(4 * kPanelChannels);
  RecentWeights recent(b, run);
  b.loop(zero, run.rows, 1, [&](Value row) {
    Address list = locateList(b, oneRow, run.packed, row);
    Value count = toIndex(b, b.loadScalar(b.getI32Type(), list));
    b.when(b.less(zero, count), [&] {
      prefetchOutput(b, run, row);
      Values sums(kPanelChannels / b.plan.isa.lanes, b.splat(b.floats(), 0));
      b.loop(zero, count, 1, sums, [&](Value index) {
        Address entry = b.advance(list + kOutlierBytes, index, kOutlierBytes);
        Value k = toIndex(b, b.loadScalar(b.getI32Type(), entry));
        Value x = vector::BroadcastOp::create(
            b, b.floats(), b.loadScalar(b.getF32Type(), entry + 4));
        b.when(b.atMost(run.rows, b.index(oneRow.tile.rows)),
               [&] { prefetchNextPanel(b, run, oneRow.tile, index); });
        Address weights = recent.find(k);
        for (auto [column, sum] : llvm::enumerate(sums))
          sum = vector::FMAOp::create(
              b,
              b.load(b.floats(),
                     weights + int64_t(column) * b.plan.vectorBytes()),
              x, sum);
      });
      addToOutput(b, run, row, sums, spill);
    });
  });
}
