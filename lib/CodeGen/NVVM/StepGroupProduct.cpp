//===- StepGroupProduct.cpp - One step group against a tile of rows -------===//

#include "qfuse/CodeGen/NVVM/StepGroupProduct.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;
using Quad = MmaBuilder::Quad;

namespace {

/// One step group of eight rows.
struct RowOperands {
  Values pairs;
  /// Each block's sum(x), laid out as the products' sums are.
  SmallVector<Quad, 1> sums;
};

} // namespace

/// Adds one block's products to `sums`.
static Quad multiplyBlock(MmaBuilder &m, int64_t block,
                          function_ref<ArrayRef<Quad>(int64_t step)> weights,
                          ArrayRef<Value> pairs, Quad sums) {
  int64_t steps = m.plan.layout.block / kMmaDepth;
  for (int64_t step : llvm::seq(block * steps, (block + 1) * steps))
    for (Quad term : weights(step))
      sums = m.mma(term, pairs.slice(2 * step, 2), sums);
  return sums;
}

static Quad quadOf(Value value) { return {value, value, value, value}; }

static RowOperands loadRows(MmaBuilder &m, ActivationTile &tile,
                            Address stepGroup, int64_t rowTile) {
  RowOperands rows{tile.load(stepGroup, rowTile), {}};
  if (!m.plan.hasOffsetTerm())
    return rows;
  Quad ones = quadOf(m.pairOf(1));
  for (int64_t block : llvm::seq(m.plan.blocksPerStepGroup()))
    rows.sums.push_back(multiplyBlock(
        m, block, [&](int64_t) { return ArrayRef<Quad>(ones); }, rows.pairs,
        quadOf(m.b.real(0))));
  return rows;
}

// Sum 2c + r of a lane belongs to its channel c and its row r.
static void addProducts(MmaBuilder &m, WeightFragments &weights,
                        const RowOperands &rows,
                        MutableArrayRef<Value> totals) {
  auto operands = [&](int64_t step) { return weights.operands(step); };
  for (int64_t block : llvm::seq(m.plan.blocksPerStepGroup())) {
    if (m.plan.layout.scheme.isDense()) {
      llvm::copy(multiplyBlock(m, block, operands, rows.pairs,
                               {totals[0], totals[1], totals[2], totals[3]}),
                 totals.begin());
      continue;
    }
    Quad dots =
        multiplyBlock(m, block, operands, rows.pairs, quadOf(m.b.real(0)));
    for (auto [index, total] : llvm::enumerate(totals)) {
      int64_t channel = int64_t(index) / 2;
      if (m.plan.hasOffsetTerm())
        total = m.b.fma(weights.offset(block, channel),
                        rows.sums[block][index % 2], total);
      total = m.b.fma(weights.scale(block, channel), dots[index], total);
    }
  }
}

static void addWithWgmma(MmaBuilder &m, WeightFragments &weights,
                         Address stepGroup, MutableArrayRef<Value> totals) {
  int64_t steps = m.plan.layout.block / kMmaDepth;
  for (int64_t block : llvm::seq(m.plan.blocksPerStepGroup())) {
    SmallVector<std::pair<Quad, int64_t>> operands;
    for (int64_t step : llvm::seq(block * steps, (block + 1) * steps))
      for (Quad term : weights.operands(step))
        operands.emplace_back(term, step);
    Values dots = m.wgmma(operands, stepGroup);
    for (auto [index, total] : llvm::enumerate(totals))
      total = m.b.fma(weights.scale(block, int64_t(index) / 2 % 2), dots[index],
                      total);
  }
}

void qfuse::buildStepGroupProduct(MmaBuilder &m,
                                  MutableArrayRef<WeightFragments> strips,
                                  ActivationTile &tile, Address stepGroup,
                                  MutableArrayRef<Value> totals) {
  int64_t rowTiles = m.plan.rowTiles(), count = std::ssize(strips);
  if (m.plan.tile.method == Method::Wgmma) {
    for (auto [strip, weights] : llvm::enumerate(strips))
      addWithWgmma(m, weights, stepGroup,
                   totals.slice(4 * strip * rowTiles, 4 * rowTiles));
    return;
  }
  SmallVector<RowOperands, 0> rows;
  // The inner loop's operands stay in registers, so the dimension with fewer of
  // them goes inside.
  bool rowsAreInner = rowTiles < 2 * count;
  for (int64_t turn : llvm::seq(rowTiles * count)) {
    int64_t strip = rowsAreInner ? turn / rowTiles : turn % count;
    int64_t rowTile = rowsAreInner ? turn % rowTiles : turn / count;
    // The next rows are on their way while these are multiplied.
    while (std::ssize(rows) < std::min(rowTile + 2, rowTiles))
      rows.push_back(loadRows(m, tile, stepGroup, std::ssize(rows)));
    addProducts(m, strips[strip], rows[rowTile],
                totals.slice(4 * (strip * rowTiles + rowTile), 4));
  }
}
