//===- GpuSides.cpp - What some formats put around the product ------------===//
//
// A row is prepared in shared memory, one span at a time. Each warp adds up
// one term of down * x, so a larger rank takes several workgroups for each row.
// They all prepare it, and the first stores it.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/NVVM/GpuKernels.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

static Value loadFloat(GpuBuilder &b, Address address) {
  return b.loadElements(1, b.getF32Type(), address).front();
}

/// Where down * x lies for `row`, behind the prepared `rows`.
static Address locateTerms(GpuBuilder &b, Value prepared, Value rows,
                           Value row) {
  return b.advance(b.advance({prepared}, rows, b.plan.preparedRowBytes()), row,
                   4 * b.plan.layout.scheme.sides.rank);
}

static Value loadInput(GpuBuilder &b, Value weights, Address row, Value k) {
  const WeightLayout &layout = b.plan.layout;
  const Sides &sides = layout.scheme.sides;
  Value from = k;
  // A damaged weights file must not lead outside the row.
  if (sides.order)
    from =
        b.min(arith::IndexCastUIOp::create(
                  b, b.getIndexType(),
                  b.loadElements(1, b.getI32Type(), b.advance({weights}, k, 4))
                      .front()),
              b.index(layout.k - 1));
  Value value = arith::ExtFOp::create(
      b, b.getF32Type(),
      b.loadElements(1, b.typeOf(b.plan.input), b.advance(row, from, 2))
          .front());
  if (sides.gains)
    value = arith::MulFOp::create(
        b, value,
        loadFloat(b, b.advance(Address{weights} + layout.gainsOffset(), k, 4)));
  if (sides.rotation == 0)
    return value;
  return arith::MulFOp::create(
      b, value, b.splat(b.getF32Type(), 1 / std::sqrt(double(sides.rotation))));
}

static void rotateSpan(GpuBuilder &b, Value size) {
  const Sides &sides = b.plan.layout.scheme.sides;
  int64_t radix = sides.radix();
  for (int64_t stride = 1; stride < sides.rotation; stride *= radix) {
    b.loop(b.thread, b.div(size, radix), b.plan.threads(), [&](Value task) {
      Value k = b.add(b.mul(b.div(task, stride), radix * stride),
                      b.rem(task, stride));
      Address first = b.advance(b.shared, k, 4);
      Values inputs;
      for (int64_t next : llvm::seq(radix))
        inputs.push_back(loadFloat(b, first + 4 * next * stride));
      for (auto [next, output] : llvm::enumerate(b.mix(sides, inputs)))
        b.storeElements(output, first + 4 * int64_t(next) * stride);
    });
    b.syncBlock();
  }
}

void qfuse::buildPreparationLaunch(GpuBuilder &b,
                                   const LaunchOperands &launch) {
  const GpuPlan &plan = b.plan;
  const WeightLayout &layout = plan.layout;
  int64_t rank = layout.scheme.sides.rank, span = plan.spanSize();
  Value row = arith::RemUIOp::create(b, b.block, launch.rows);
  Value turn = arith::DivUIOp::create(b, b.block, launch.rows);
  Value term = b.add(b.mul(turn, plan.tile.warps), b.warp);
  Value hasTerm = b.less(term, b.index(rank));
  Address input = b.advance({launch.input}, row, 2 * layout.k);
  Address output = b.advance({launch.output}, row, 2 * layout.k);
  Address down = b.advance(Address{launch.weights} + layout.downOffset(), term,
                           layout.preludeRowBytes());

  Values sum = {b.zero()};
  b.loop(b.index(0), b.index(layout.k), span, sum, [&](Value first) {
    Value size = b.min(b.index(span), b.sub(b.index(layout.k), first));
    b.loop(b.thread, size, plan.threads(), [&](Value k) {
      b.storeElements(loadInput(b, launch.weights, input, b.add(first, k)),
                      b.advance(b.shared, k, 4));
    });
    b.syncBlock();
    rotateSpan(b, size);
    b.when(b.less(turn, b.index(1)), [&] {
      b.loop(b.thread, size, plan.threads(), [&](Value k) {
        Value value = arith::TruncFOp::create(
            b, b.typeOf(plan.input), loadFloat(b, b.advance(b.shared, k, 4)));
        b.storeElements(value, b.advance(output, b.add(first, k), 2));
      });
    });
    b.loop(b.lane, b.select(hasTerm, size, b.index(0)), kWarpLanes, sum,
           [&](Value k) {
             Value factor = loadFloat(b, b.advance(down, b.add(first, k), 4));
             sum[0] = LLVM::FMAOp::create(
                 b, factor, loadFloat(b, b.advance(b.shared, k, 4)), sum[0]);
           });
    b.syncBlock();
  });
  if (rank == 0)
    return;
  Value total = b.addUpLanes(sum[0], kWarpLanes);
  b.when(arith::AndIOp::create(b, hasTerm, b.less(b.lane, b.index(1))), [&] {
    b.storeElements(
        total,
        b.advance(locateTerms(b, launch.output, launch.rows, row), term, 4));
  });
}

void qfuse::applySides(GpuBuilder &b, const LaunchOperands &launch,
                       ArrayRef<Address> strips, Value firstRow,
                       Values &totals) {
  const GpuPlan &plan = b.plan;
  const WeightLayout &layout = plan.layout;
  int64_t perStrip = 4 * plan.rowTiles();
  // For each strip, the lane's two channels' floats from one run of its head.
  auto loadHeads = [&](int64_t offset, Value run) {
    Values floats;
    for (Address strip : strips)
      floats.append(b.loadElements(
          2, b.getF32Type(),
          b.advance(b.advance(strip + offset, run, 4 * layout.strip),
                    b.div(b.lane, 4), 8)));
    return floats;
  };
  auto channelOf = [&](size_t total) {
    return total / perStrip * 2 + total % 4 / 2;
  };
  if (layout.scheme.sides.factor) {
    Values factors = loadHeads(layout.factorOffset(), nullptr);
    for (auto [index, total] : llvm::enumerate(totals))
      total = arith::MulFOp::create(b, total, factors[channelOf(index)]);
  }
  if (layout.scheme.sides.rank == 0)
    return;

  // Warps that split K split the terms too.
  Value ownRow = b.add(firstRow, b.mul(b.rem(b.lane, 4), 2));
  b.loop(plan.isStaged() ? b.index(0) : b.warp,
         b.index(layout.scheme.sides.rank),
         plan.isStaged() ? 1 : plan.tile.warps, totals, [&](Value term) {
           Values ups = loadHeads(layout.upOffset(), term), downs;
           for (int64_t next : llvm::seq(2 * plan.rowTiles())) {
             Value row =
                 b.min(b.add(ownRow, b.index(next / 2 * kMmaRows + next % 2)),
                       b.sub(launch.rows, b.index(1)));
             downs.push_back(loadFloat(
                 b, b.advance(locateTerms(b, launch.input, launch.rows, row),
                              term, 4)));
           }
           for (auto [index, total] : llvm::enumerate(totals))
             total = LLVM::FMAOp::create(
                 b, ups[channelOf(index)],
                 downs[index % perStrip / 4 * 2 + index % 2], total);
         });
}
