//===- LoopNests.cpp - The loops around a block product -------------------===//
//
// One row is bound by memory, so it unpacks in registers and reads each strip
// as one stream. Many rows are bound by the dot products, so they unpack a
// panel once for all of them. Few rows are in between.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/CPU/Kernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/CodeGen/CPU/Sides.h"

using namespace mlir;
using namespace qfuse;

namespace {

class LoopNest {
public:
  LoopNest(KernelBuilder &b, const RunOperands &run)
      : b(b), plan(b.plan), tile(plan.tile), run(run),
        columns(tile.strips * plan.vectorsPerStrip()),
        totalsRowBytes(columns * plan.vectorBytes()) {}

  void unpackInRegisters();
  void stageBlocks();
  void stagePanels();

private:
  SmallVector<Address> locateStrips(Value strip) {
    return b.locateStrips(run.weights, strip, run.endStrip);
  }
  Address locateRecord(Value row, const BlockPosition &at);

  void startTotals(Value strip, Address totals, Value row, int64_t rows);
  void forEachRowTile(function_ref<void(Value row, int64_t rows)> body);
  void prefetchOutput(Value strip, Value row, int64_t rows);
  void prefetchNextPanel(Value strip, Value row, const BlockPosition &at);
  void prefetchForAmx(Value strip, Value first, Value end, Value row,
                      Value block);
  void storeTotals(Value strip, Address totals, Value row, Value rows);

  KernelBuilder &b;
  const KernelPlan &plan;
  const Tile &tile;
  const RunOperands &run;
  int64_t columns, totalsRowBytes;
};

} // namespace

Address LoopNest::locateRecord(Value row, const BlockPosition &at) {
  return b.locateBlock(b.advance({run.packed}, row, plan.packedRowBytes()), at,
                       plan.activationSizes());
}

/// Starts the totals at the bias plus the low-rank term.
void LoopNest::startTotals(Value strip, Address totals, Value row,
                           int64_t rows) {
  SmallVector<Address> strips = locateStrips(strip), heads;
  IndexBuilder::Values starts;
  for (int64_t column : llvm::seq(columns)) {
    heads.push_back(b.locateColumn(strips, column));
    starts.push_back(plan.layout.hasBias ? b.load(b.floats(), heads.back())
                                         : b.splat(b.floats(), 0));
  }
  while (std::ssize(starts) < rows * columns)
    starts.push_back(starts[starts.size() - columns]);
  addLowRank(b, heads, b.advance({run.packed}, row, plan.packedRowBytes()),
             starts);
  for (auto [cell, start] : llvm::enumerate(starts))
    b.store(start, totals + int64_t(cell) * plan.vectorBytes());
}

/// Leftover rows go `tile.tail` at a time, unless that is as much work as a
/// whole tile.
void LoopNest::forEachRowTile(function_ref<void(Value, int64_t)> body) {
  Value end = run.rows;
  if (tile.tail != 0)
    end = b.mul(b.div(b.add(run.rows, b.index(tile.tail - 1)), tile.rows),
                tile.rows);
  b.loop(b.index(0), end, tile.rows, [&](Value row) { body(row, tile.rows); });
  if (tile.tail != 0)
    b.loop(end, run.rows, tile.tail, [&](Value row) { body(row, tile.tail); });
}

/// Prefetches a tile's output, whose rows lie too far apart for the hardware's
/// prefetcher.
void LoopNest::prefetchOutput(Value strip, Value row, int64_t rows) {
  for (int64_t next : llvm::seq(rows)) {
    Value line = b.add(b.add(run.firstRow, row), b.index(next));
    for (int64_t column : llvm::seq(tile.strips)) {
      Value channel = b.mul(b.add(strip, b.index(column)), plan.layout.strip);
      memref::PrefetchOp::create(b, run.output, ValueRange{line, channel},
                                 /*isWrite=*/true, /*localityHint=*/3,
                                 /*isDataCache=*/true);
    }
  }
}

/// Staging alone would wait for memory, so the first few tiles of rows each ask
/// for a share of the strips that take this tile's place in the next panel.
void LoopNest::prefetchNextPanel(Value strip, Value row,
                                 const BlockPosition &at) {
  constexpr int64_t kShares = 4;
  StreamSizes sizes = plan.layout.sizes();
  int64_t share = ceilDiv(tile.strips * plan.layout.stripBytes(), kShares);
  int64_t lines =
      ceilDiv(tile.strips * (sizes.headerBytes + sizes.blockBytes(at.size)),
              kShares * kCacheLineBytes);
  b.when(b.less(row, b.index(kShares * tile.rows)), [&] {
    Value done = b.indexOf(b.locateBlock({}, at, sizes));
    Address start = b.advance(b.locateStrip(run.weights, strip),
                              b.div(row, tile.rows), share);
    start = b.advance(start, b.div(b.mul(done, tile.strips), kShares), 1);
    for (int64_t line : llvm::seq(lines))
      b.prefetch(start + line * kCacheLineBytes, /*intoL1=*/false);
  });
}

/// AMX outruns L3. So during each block, the tile at `strip` of the panel from
/// `first` to `end` asks for its share of the next rows, and for a row of its
/// output. The last few tiles of rows also ask for the strips that take its
/// place in the next panel.
void LoopNest::prefetchForAmx(Value strip, Value first, Value end, Value row,
                              Value block) {
  KernelPlan::AmxCopy copy = plan.amxCopy();
  int64_t rowBytes = plan.packedRowBytes(),
          share = ceilDiv(tile.rows, tile.repeat);
  Address next =
      b.advance({run.packed}, b.add(row, b.index(tile.rows)), rowBytes);
  next = b.advance(next, b.div(b.sub(strip, first), tile.strips),
                   share * rowBytes);
  Address values = b.advance(next + copy.values, block, copy.blockBytes);
  for (int64_t own : llvm::seq(share))
    for (int64_t byte = 0; byte < copy.blockBytes; byte += kCacheLineBytes)
      b.prefetch(values + (own * rowBytes + byte), /*intoL1=*/false);
  b.prefetch(b.advance(b.advance(next + copy.factors, block, kAmxFactorsBytes),
                       b.rem(block, share), rowBytes),
             /*intoL1=*/false);
  prefetchOutput(strip, b.add(row, b.rem(block, tile.rows)), 1);

  constexpr int64_t kShares = 4;
  Value left = b.ceilDiv(b.sub(run.rows, row), tile.rows);
  Value shares = b.min(b.ceilDiv(run.rows, tile.rows), b.index(kShares));
  Value bytes = arith::DivUIOp::create(
      b, b.index(ceilDiv(tile.strips * plan.layout.stripBytes(), copy.blocks)),
      shares);
  b.when(b.atMost(left, shares), [&] {
    Address start = b.locateStrip(run.weights, b.add(strip, b.sub(end, first)));
    Value done =
        b.mul(b.add(b.mul(b.sub(shares, left), copy.blocks), block), bytes);
    b.loop(done, b.add(done, bytes), kCacheLineBytes, [&](Value byte) {
      b.prefetch(b.advance(start, byte, 1), /*intoL1=*/false);
    });
  });
}

void LoopNest::storeTotals(Value strip, Address totals, Value row, Value rows) {
  int64_t lanes = plan.isa.lanes;
  Value first = b.mul(strip, plan.layout.strip);
  Value end = b.min(memref::DimOp::create(b, run.output, b.index(1)),
                    b.mul(run.endStrip, plan.layout.strip));
  Value channels = b.min(b.sub(end, first), b.index(columns * lanes));

  auto storeRows = [&](bool masked) {
    b.loop(b.index(0), rows, 1, [&](Value next) {
      Address from = b.advance(totals, next, totalsRowBytes);
      Value line = b.add(b.add(run.firstRow, row), next);
      for (int64_t column : llvm::seq(columns)) {
        Value values = b.load(b.floats(), from + column * plan.vectorBytes());
        Value skipped = b.index(column * lanes);
        IndexBuilder::Values to = {line, b.add(first, skipped)};
        if (!masked) {
          vector::StoreOp::create(b, values, run.output, to);
          continue;
        }
        Value mask = vector::CreateMaskOp::create(
            b, VectorType::get(lanes, b.getI1Type()), b.sub(channels, skipped));
        vector::MaskedStoreOp::create(b, run.output, to, mask, values);
      }
    });
  };
  b.branch(
      b.atMost(b.index(columns * lanes), channels), [&] { storeRows(false); },
      [&] { storeRows(true); });
}

void LoopNest::unpackInRegisters() {
  Address totals = b.allocateOnStack(tile.rows * totalsRowBytes);
  b.loop(run.firstStrip, run.endStrip, tile.strips, [&](Value strip) {
    startTotals(strip, totals, nullptr, tile.rows);
    SmallVector<Address> strips = locateStrips(strip);
    b.forEachBlock([&](const BlockPosition &at) {
      PackedWeights weights(b, strips, at);
      buildBlockProduct(b, weights, at.size, locateRecord(nullptr, at), totals,
                        tile.rows);
    });
    storeTotals(strip, totals, b.index(0), run.rows);
  });
}

void LoopNest::stageBlocks() {
  int64_t rows = tile.repeat * tile.rows;
  Address totals = b.allocateOnStack(rows * totalsRowBytes);
  Address stage =
      b.allocateOnStack(plan.stagedSizes().blockBytes(plan.layout.block));
  b.loop(run.firstStrip, run.endStrip, tile.strips, [&](Value strip) {
    startTotals(strip, totals, nullptr, rows);
    SmallVector<Address> strips = locateStrips(strip);
    b.forEachBlock([&](const BlockPosition &at) {
      PackedWeights packed(b, strips, at);
      StagedWeights staged(b, stage, at.size);
      staged.fillFrom(packed);
      forEachRowTile([&](Value row, int64_t count) {
        buildBlockProduct(b, staged, at.size, locateRecord(row, at),
                          b.advance(totals, row, totalsRowBytes), count);
      });
    });
    storeTotals(strip, totals, b.index(0), run.rows);
  });
}

void LoopNest::stagePanels() {
  int64_t width = tile.strips, panelWidth = tile.repeat * width;
  Address totals = b.allocateOnStack(tile.rows * totalsRowBytes);
  Address ring = plan.usesAmx() ? allocateAmxRing(b) : Address();
  b.loop(run.firstStrip, run.endStrip, panelWidth, [&](Value first) {
    Value end = b.min(b.add(first, b.index(panelWidth)), run.endStrip);
    auto locateStaged = [&](Value strip) {
      return b.advance({run.scratch}, b.sub(strip, first),
                       plan.stagedBytes() / width);
    };
    auto getStaged = [&](Value strip, const BlockPosition &at) {
      return StagedWeights(
          b, b.locateBlock(locateStaged(strip), at, plan.stagedSizes()),
          at.size);
    };
    auto multiply = [&](Value strip, Value row, int64_t rows) {
      if (plan.usesAmx())
        return buildAmxProduct(
            b, locateStaged(strip),
            b.advance({run.packed}, row, plan.packedRowBytes()), totals, ring,
            rows, [&](Value block) {
              prefetchForAmx(strip, first, end, row, block);
            });
      prefetchOutput(strip, row, rows);
      b.forEachBlock([&](const BlockPosition &at) {
        prefetchNextPanel(b.add(strip, b.sub(end, first)), row, at);
        StagedWeights staged = getStaged(strip, at);
        buildBlockProduct(b, staged, at.size, locateRecord(row, at), totals,
                          rows);
      });
    };

    b.loop(first, end, width, [&](Value strip) {
      SmallVector<Address> strips = locateStrips(strip);
      b.forEachBlock([&](const BlockPosition &at) {
        PackedWeights packed(b, strips, at);
        getStaged(strip, at).fillFrom(packed);
      });
    });

    forEachRowTile([&](Value row, int64_t rows) {
      b.loop(first, end, width, [&](Value strip) {
        startTotals(strip, totals, row, rows);
        multiply(strip, row, rows);
        storeTotals(strip, totals, row,
                    b.min(b.sub(run.rows, row), b.index(rows)));
      });
    });
  });
}

void qfuse::buildLoopNest(KernelBuilder &b, const RunOperands &operands) {
  LoopNest nest(b, operands);
  switch (b.plan.tile.staging) {
  case Staging::None:
    return nest.unpackInRegisters();
  case Staging::Block:
    return nest.stageBlocks();
  case Staging::Panel:
    return nest.stagePanels();
  }
}
