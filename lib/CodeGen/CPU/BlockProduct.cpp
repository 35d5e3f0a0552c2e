//===- BlockProduct.cpp - One block against a tile of rows ----------------===//

#include "qfuse/CodeGen/CPU/Kernels.h"

#include "qfuse/CodeGen/CPU/BlockActivations.h"
#include "qfuse/Dialect/Ops.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

namespace {

/// A "cell" is one row by one column; cells are numbered row by row.
class BlockProduct {
public:
  BlockProduct(KernelBuilder &b, BlockWeights &weights, int64_t blockSize,
               Address records, int64_t rows)
      : b(b), plan(b.plan), tile(plan.tile), weights(weights),
        activations(b, records, blockSize), cells(rows * weights.columns) {
    tile.rows = rows;
  }

  Values integerDots();
  Values floatDots();
  void addTo(Address totals, ArrayRef<Value> dots);

private:
  /// The sums of one run, for each cell.
  Values sumRun(int64_t run);
  void separateRows(Values &dots);

  /// Multiplies one part of a step into one sum per cell. A matrix instruction
  /// keeps a pair of rows' first half in the first row's cell, and the second
  /// in the other's.
  void multiply(int64_t step, Value skipped, int64_t part,
                MutableArrayRef<Value> sums);

  /// Adds up `sums`, which holds one cell after another for each chain.
  template <typename AddOp>
  Values joinChains(ArrayRef<Value> sums);

  KernelBuilder &b;
  const KernelPlan &plan;
  Tile tile;
  BlockWeights &weights;
  BlockActivations activations;
  int64_t cells;
};

} // namespace

void BlockProduct::multiply(int64_t step, Value skipped, int64_t part,
                            MutableArrayRef<Value> sums) {
  Values operands;
  for (int64_t column : llvm::seq(weights.columns))
    operands.push_back(weights.operand(step, part, column));
  int64_t half = part % plan.span();
  for (int64_t row = 0; row < tile.rows; row += plan.span()) {
    Value values = activations.values(row, step, skipped, part);
    for (auto [sum, operand] :
         llvm::zip(sums.drop_front((row + half) * weights.columns), operands))
      sum = b.multiplyAdd(sum, operand, values);
  }
}

template <typename AddOp>
Values BlockProduct::joinChains(ArrayRef<Value> sums) {
  Values joined(sums.take_front(cells));
  for (auto [index, sum] : llvm::enumerate(sums.drop_front(cells)))
    joined[index % cells] = AddOp::create(b, joined[index % cells], sum);
  return joined;
}

Values BlockProduct::sumRun(int64_t run) {
  Values sums(tile.chains * cells, b.splat(b.sums(), 0));
  for (int64_t row : llvm::seq(tile.rows))
    std::fill_n(&sums[row * weights.columns], weights.columns,
                activations.start(row, run));

  int64_t first = run * plan.runSteps;
  weights.forEachStep(
      first, std::min(plan.runSteps, weights.steps - first),
      std::max(tile.unroll, activations.stepsPerLoad()), sums,
      [&](int64_t step, Value skipped) {
        weights.prefetch(step);
        int64_t chain = step / plan.span() % tile.chains;
        for (int64_t part : llvm::seq(plan.parts()))
          multiply(step, skipped, part,
                   MutableArrayRef(sums).slice(chain * cells, cells));
      });
  return joinChains<arith::AddIOp>(sums);
}

/// A matrix instruction leaves half of both rows in each register. This
/// regroups the sums so that each register holds one row.
void BlockProduct::separateRows(Values &dots) {
  for (int64_t row = 0; row < tile.rows; row += 2) {
    for (int64_t column : llvm::seq(weights.columns)) {
      Value &first = dots[row * weights.columns + column];
      Value &second = dots[(row + 1) * weights.columns + column];
      std::tie(first, second) = b.unzip(first, second);
    }
  }
}

Values BlockProduct::integerDots() {
  if (plan.sumBits() == 32) {
    Values dots = sumRun(0);
    if (plan.usesMatrixDot())
      separateRows(dots);
    return dots;
  }
  Values dots(cells, b.splat(b.dots(), 0));
  for (int64_t run : llvm::seq(ceilDiv(weights.steps, plan.runSteps)))
    for (auto [dot, sum] : llvm::zip(dots, sumRun(run)))
      dot = WidenOp::create(b, dot,
                            plan.isa.dot.products == 1 ? b.addPairs(sum) : sum);
  return dots;
}

Values BlockProduct::floatDots() {
  Values sums(tile.chains * cells, b.splat(b.floats(), 0));
  weights.forEachStep(
      0, weights.steps, tile.unroll, sums, [&](int64_t step, Value skipped) {
        weights.prefetch(step);
        for (int64_t part : llvm::seq(plan.parts()))
          multiply(
              step, skipped, part,
              MutableArrayRef(sums).slice(part % tile.chains * cells, cells));
      });
  return joinChains<arith::AddFOp>(sums);
}

void BlockProduct::addTo(Address totals, ArrayRef<Value> dots) {
  SmallVector<Factors> columns;
  for (int64_t column : llvm::seq(weights.columns))
    columns.push_back(weights.factors(column));
  for (int64_t row : llvm::seq(tile.rows)) {
    Factors own = activations.factors(row);
    for (int64_t column : llvm::seq(weights.columns)) {
      int64_t cell = row * weights.columns + column;
      Address address = totals + cell * plan.vectorBytes();
      b.store(b.addBlock(b.load(b.floats(), address), dots[cell],
                         columns[column], own),
              address);
    }
  }
}

void qfuse::buildBlockProduct(KernelBuilder &b, BlockWeights &weights,
                              int64_t blockSize, Address record, Address totals,
                              int64_t rows) {
  BlockProduct product(b, weights, blockSize, record, rows);
  product.addTo(totals,
                b.plan.isInteger ? product.integerDots() : product.floatDots());
}
