//===- Sides.cpp - What some formats put around the product ---------------===//
//
// A layer whose sides work on the input prepares each row once, in f32, before
// the row is packed. The result and down * x lie behind the packed records, in
// the row's side buffer.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/CPU/Sides.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// The floats in one vector, which may take several registers.
static constexpr int64_t kWidth = 16;

static Value loadBroadcast(KernelBuilder &b, VectorType type, Address address) {
  return vector::BroadcastOp::create(b, type,
                                     b.loadScalar(b.getF32Type(), address));
}

/// The stages of a rotation that mix the lanes of one vector.
static Value rotateLanes(KernelBuilder &b, const Sides &sides, Value values) {
  auto type = cast<VectorType>(values.getType());
  int64_t width = type.getNumElements(), radix = sides.radix();
  for (int64_t stride = 1; stride < width; stride *= radix) {
    Value sum = b.splat(type, 0);
    for (int64_t distance : llvm::seq(radix)) {
      SmallVector<int64_t> partners;
      SmallVector<float> signs;
      for (int64_t lane : llvm::seq(width)) {
        int64_t row = lane / stride % radix;
        partners.push_back(lane ^ (distance * stride));
        signs.push_back(sides.isNegative(row, row ^ distance) ? -1 : 1);
      }
      sum = vector::FMAOp::create(
          b, vector::ShuffleOp::create(b, values, values, partners),
          b.constant(DenseElementsAttr::get(type, ArrayRef(signs))), sum);
    }
    values = sum;
  }
  return values;
}

/// Multiplies the K floats of `row` by the Hadamard matrices, in place.
static void rotate(KernelBuilder &b, Value row) {
  const Sides &sides = b.plan.layout.scheme.sides;
  int64_t width = std::min(kWidth, sides.rotation), radix = sides.radix();
  auto type = VectorType::get(width, b.getF32Type());
  Value end = b.index(b.plan.layout.k);
  b.loop(b.index(0), end, width, [&](Value k) {
    Value scaled = arith::MulFOp::create(
        b, vector::LoadOp::create(b, type, row, k),
        b.splat(type, 1 / std::sqrt(double(sides.rotation))));
    vector::StoreOp::create(b, rotateLanes(b, sides, scaled), row, k);
  });
  for (int64_t stride = width; stride < sides.rotation; stride *= radix) {
    b.loop(b.index(0), end, radix * stride, [&](Value first) {
      b.loop(first, b.add(first, b.index(stride)), width, [&](Value k) {
        Values places, inputs;
        for (int64_t next : llvm::seq(radix)) {
          places.push_back(b.add(k, b.index(next * stride)));
          inputs.push_back(vector::LoadOp::create(b, type, row, places.back()));
        }
        for (auto [place, output] : llvm::zip(places, b.mix(sides, inputs)))
          vector::StoreOp::create(b, output, row, place);
      });
    });
  }
}

/// Stores down * x behind x, whose padding is zero like that of `down`.
static void multiplyDown(KernelBuilder &b, Value weights, Address sideBuffer) {
  const WeightLayout &layout = b.plan.layout;
  int64_t rank = layout.scheme.sides.rank, rowBytes = layout.preludeRowBytes();
  // Several rows share the loads of x, and hide each other's latency.
  int64_t together = std::gcd(rank, b.plan.isa.lanes / 2);
  auto type = VectorType::get(kWidth, b.getF32Type());
  b.loop(b.index(0), b.index(rank), together, [&](Value first) {
    Address down =
        b.advance(Address{weights} + layout.downOffset(), first, rowBytes);
    Values sums(together, b.splat(type, 0));
    b.loop(b.index(0), b.index(rowBytes), 4 * kWidth, sums, [&](Value byte) {
      Value x = b.load(type, b.advance(sideBuffer, byte, 1));
      for (int64_t next : llvm::seq(together))
        sums[next] = vector::FMAOp::create(
            b, b.load(type, b.advance(down + next * rowBytes, byte, 1)), x,
            sums[next]);
    });
    for (int64_t next : llvm::seq(together))
      b.store(vector::ReductionOp::create(b, vector::CombiningKind::ADD,
                                          sums[next],
                                          arith::FastMathFlags::reassoc),
              b.advance(sideBuffer + rowBytes + 4 * next, first, 4));
  });
}

Value qfuse::buildPreparation(KernelBuilder &b, Value weights, Value input,
                              Value row, Address sideBuffer) {
  const WeightLayout &layout = b.plan.layout;
  const Sides &sides = layout.scheme.sides;
  Type f32 = b.getF32Type();
  b.store(b.splat(VectorType::get(kStepGroupSize, f32), 0),
          sideBuffer + (layout.preludeRowBytes() - 4 * kStepGroupSize));
  b.loop(b.index(0), b.index(layout.k), 1, [&](Value k) {
    Value from = k;
    // A damaged weights file must not lead outside the row.
    if (sides.order)
      from =
          b.min(arith::IndexCastUIOp::create(
                    b, b.getIndexType(),
                    b.loadScalar(b.getI32Type(), b.advance({weights}, k, 4))),
                b.index(layout.k - 1));
    Value value = memref::LoadOp::create(b, input, ValueRange{row, from});
    if (sides.gains)
      value = arith::MulFOp::create(
          b, value,
          b.loadScalar(
              f32, b.advance(Address{weights} + layout.gainsOffset(), k, 4)));
    b.store(value, b.advance(sideBuffer, k, 4));
  });
  if (sides.rotation != 0)
    rotate(b, b.viewFloats(sideBuffer, layout.k));
  if (sides.rank != 0)
    multiplyDown(b, weights, sideBuffer);
  return b.viewFloats(sideBuffer, {1, layout.k});
}

void qfuse::addLowRank(KernelBuilder &b, ArrayRef<Address> heads,
                       Address packed, Values &totals) {
  const KernelPlan &plan = b.plan;
  const WeightLayout &layout = plan.layout;
  int64_t columns = std::ssize(heads);
  b.repeat(layout.scheme.sides.rank, totals, [&](Value term) {
    Values ups = llvm::map_to_vector(heads, [&](Address head) {
      return b.load(b.floats(), b.advance(head + layout.upOffset(), term,
                                          4 * layout.strip));
    });
    for (int64_t row : llvm::seq(std::ssize(totals) / columns)) {
      Address sideBuffer = packed + plan.locateSideBuffer(row);
      Value factor = loadBroadcast(
          b, b.floats(),
          b.advance(sideBuffer + layout.preludeRowBytes(), term, 4));
      for (auto [total, up] :
           llvm::zip(llvm::drop_begin(totals, row * columns), ups))
        total = vector::FMAOp::create(b, up, factor, total);
    }
  });
}

void qfuse::finishLookup(KernelBuilder &b, Value weights, Address head,
                         Value row) {
  const WeightLayout &layout = b.plan.layout;
  const Sides &sides = layout.scheme.sides;
  int64_t width = std::gcd(layout.k, kWidth);
  auto type = VectorType::get(width, b.getF32Type());
  b.repeat(sides.rank, [&](Value term) {
    Value up = loadBroadcast(
        b, type, b.advance(head + layout.upOffset(), term, 4 * layout.strip));
    Address down = b.advance(Address{weights} + layout.downOffset(), term,
                             layout.preludeRowBytes());
    b.loop(b.index(0), b.index(layout.k), width, [&](Value k) {
      Value sum = vector::LoadOp::create(b, type, row, k);
      sum = vector::FMAOp::create(b, up, b.load(type, b.advance(down, k, 4)),
                                  sum);
      vector::StoreOp::create(b, sum, row, k);
    });
  });
  // The Hadamard matrices are symmetric, so a weight's row is rotated as an
  // input is.
  if (sides.rotation != 0)
    rotate(b, row);
}
