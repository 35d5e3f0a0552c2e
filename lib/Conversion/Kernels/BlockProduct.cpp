//===- BlockProduct.cpp - One block against a tile of rows ----------------===//

#include "qfuse/Conversion/Kernels/Kernels.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Dialect/IR/Ops.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// What the k loop needs beside its sums: codes, activations, a product and
/// a mask.
static constexpr int64_t kWorkingRegisters = 4;

namespace {

/// A "cell" is one row by one column; cells are numbered row by row.
class BlockProduct {
public:
  BlockProduct(KernelBuilder &b, TileAttr tile, BlockWeights &weights,
               int64_t blockSize, Address records)
      : b(b), plan(b.plan), tile(tile), weights(weights), records(records),
        record(plan.record(blockSize)),
        cells(tile.getRows() * weights.columns) {}

  Values integerDots();
  Values floatDots();
  void addTo(Address totals, ArrayRef<Value> dots);

private:
  void addRun(int64_t run, int64_t firstSlice, int64_t slices, Values &dots);
  Address ofRow(int64_t row) const {
    return records + row * plan.packedRowBytes();
  }

  /// Multiplies one part of a step into one sum per cell.
  template <typename Activation, typename Accumulate>
  void multiply(int64_t step, int64_t part, MutableArrayRef<Value> sums,
                Activation activation, Accumulate accumulate);

  /// Adds up `sums`, which holds one cell after another for each chain.
  template <typename AddOp>
  Values joinChains(ArrayRef<Value> sums);

  KernelBuilder &b;
  const KernelPlan &plan;
  TileAttr tile;
  BlockWeights &weights;
  Address records;
  KernelPlan::Record record;
  int64_t cells;
};

} // namespace

template <typename Activation, typename Accumulate>
void BlockProduct::multiply(int64_t step, int64_t part,
                            MutableArrayRef<Value> sums, Activation activation,
                            Accumulate accumulate) {
  Values operands;
  for (int64_t column : llvm::seq(weights.columns))
    operands.push_back(weights.operand(step, part, column));
  for (int64_t row : llvm::seq(tile.getRows())) {
    Value values = activation(row);
    for (auto [sum, operand] :
         llvm::zip(sums.drop_front(row * weights.columns), operands))
      sum = accumulate(sum, operand, values);
  }
}

template <typename AddOp>
Values BlockProduct::joinChains(ArrayRef<Value> sums) {
  Values joined(sums.take_front(cells));
  for (auto [index, sum] : llvm::enumerate(sums.drop_front(cells)))
    joined[index % cells] = AddOp::create(b, joined[index % cells], sum);
  return joined;
}

/// Adds one run of these slices to `dots`.
void BlockProduct::addRun(int64_t run, int64_t firstSlice, int64_t slices,
                          Values &dots) {
  int64_t perSlice = tile.getChains() * cells;
  Values sums(slices * perSlice, b.splat(b.sums(), 0));
  if (plan.sliceCentre != 0) {
    for (int64_t row : llvm::seq(tile.getRows())) {
      Value start = b.broadcast(b.sums().getElementType(),
                                ofRow(row) + record.starts + 4 * run);
      for (int64_t slice : llvm::seq(slices))
        std::fill_n(&sums[slice * perSlice + row * weights.columns],
                    weights.columns, start);
    }
  }

  int64_t first = run * plan.runSteps;
  int64_t count = std::min(plan.runSteps, weights.steps - first);
  weights.forEachStep(
      first, count, tile.getUnroll(), sums, [&](int64_t step, Value skipped) {
        if (firstSlice == 0)
          weights.prefetch(step);
        Address values =
            b.advance(records + step * kStepSize, skipped, kStepSize);
        for (int64_t slice : llvm::seq(slices))
          multiply(
              step, firstSlice + slice,
              MutableArrayRef(sums).slice(
                  slice * perSlice + step % tile.getChains() * cells, cells),
              [&](int64_t row) {
                return b.broadcast(b.getI8Type(),
                                   values + row * plan.packedRowBytes());
              },
              [&](Value sum, Value codes, Value values) {
                return DotOp::create(b, sum, codes, values);
              });
      });

  for (int64_t slice : llvm::seq(slices)) {
    Values joined = joinChains<arith::AddIOp>(
        ArrayRef(sums).slice(slice * perSlice, perSlice));
    int64_t shift = plan.slices[firstSlice + slice].lowBit;
    for (auto [dot, sum] : llvm::zip(dots, joined))
      dot = plan.isa.dot.sumBits == 32 ? b.add(sum, dot)
                                       : WidenOp::create(b, dot, sum, shift);
  }
}

Values BlockProduct::integerDots() {
  // Slices share their loads if the registers allow; else they take turns.
  auto slices = int64_t(plan.slices.size());
  bool allFit = slices * tile.getChains() * cells + kWorkingRegisters <
                plan.isa.registers - weights.columns;
  int64_t together = allFit ? slices : 1;

  Values dots(cells, b.splat(b.registerOf(b.getI32Type()), 0));
  for (int64_t slice = 0; slice < slices; slice += together)
    for (int64_t run : llvm::seq(ceilDiv(weights.steps, plan.runSteps)))
      addRun(run, slice, together, dots);
  return dots;
}

Values BlockProduct::floatDots() {
  constexpr int64_t kStepBytes = kStepSize * sizeof(float);
  Values sums(tile.getChains() * cells, b.splat(b.floats(), 0));
  weights.forEachStep(
      0, weights.steps, tile.getUnroll(), sums,
      [&](int64_t step, Value skipped) {
        weights.prefetch(step);
        Address values =
            b.advance(records + step * kStepBytes, skipped, kStepBytes);
        for (int64_t part : llvm::seq(kStepSize))
          multiply(
              step, part,
              MutableArrayRef(sums).slice(part % tile.getChains() * cells,
                                          cells),
              [&](int64_t row) {
                return b.broadcast(b.getF32Type(),
                                   values + row * plan.packedRowBytes() +
                                       4 * part);
              },
              [&](Value sum, Value weight, Value value) {
                return vector::FMAOp::create(b, weight, value, sum);
              });
      });
  return joinChains<arith::AddFOp>(sums);
}

void BlockProduct::addTo(Address totals, ArrayRef<Value> dots) {
  Values scales, offsets;
  for (int64_t column : llvm::seq(weights.columns)) {
    scales.push_back(plan.layout.scheme.isDense() ? b.splat(b.floats(), 1)
                                                  : weights.scale(column));
    if (plan.hasOffsetTerm())
      offsets.push_back(weights.offset(column));
  }
  for (int64_t row : llvm::seq(tile.getRows())) {
    Value rowScale, rowSum;
    if (plan.isInteger)
      rowScale = b.broadcast(b.getF32Type(), ofRow(row) + record.scale);
    if (plan.hasOffsetTerm())
      rowSum = b.broadcast(b.getF32Type(), ofRow(row) + record.sum);
    for (int64_t column : llvm::seq(weights.columns)) {
      int64_t cell = row * weights.columns + column;
      Address address = totals + cell * plan.vectorBytes();
      Value total = b.load(b.floats(), address), scale = scales[column];
      if (rowSum)
        total = vector::FMAOp::create(b, offsets[column], rowSum, total);
      if (rowScale)
        scale = arith::MulFOp::create(b, scale, rowScale);
      b.store(RescaleOp::create(b, total, dots[cell], scale), address);
    }
  }
}

void qfuse::buildBlockProduct(KernelBuilder &b, TileAttr tile,
                              BlockWeights &weights, int64_t blockSize,
                              Address record, Address totals) {
  BlockProduct product(b, tile, weights, blockSize, record);
  product.addTo(totals,
                b.plan.isInteger ? product.integerDots() : product.floatDots());
}
