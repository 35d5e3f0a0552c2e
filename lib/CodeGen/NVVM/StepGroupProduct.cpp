//===- StepGroupProduct.cpp - One step group against a tile of rows -------===//

#include "qfuse/CodeGen/NVVM/GpuKernels.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;
using Quad = GpuBuilder::Quad;

namespace {

/// One step group of eight rows.
struct RowOperands {
  Values pairs;
  /// Each block's sum(x), laid out as the products' sums are.
  SmallVector<Quad, 1> sums;
};

} // namespace

/// Adds one block's products to `sums`.
static Quad multiplyBlock(GpuBuilder &b, int64_t block,
                          function_ref<ArrayRef<Quad>(int64_t step)> weights,
                          ArrayRef<Value> pairs, Quad sums) {
  int64_t steps = b.plan.layout.block / kMmaDepth;
  for (int64_t step : llvm::seq(block * steps, (block + 1) * steps))
    for (Quad term : weights(step))
      sums = b.mma(term, pairs.slice(2 * step, 2), sums);
  return sums;
}

static Quad quadOf(Value value) { return {value, value, value, value}; }

static RowOperands loadRows(GpuBuilder &b, ActivationTile &tile,
                            Address stepGroup, int64_t rowTile) {
  RowOperands rows{tile.load(stepGroup, rowTile), {}};
  if (!b.plan.hasOffsetTerm())
    return rows;
  Quad ones = quadOf(b.pairOf(1));
  for (int64_t block : llvm::seq(b.plan.blocksPerStepGroup()))
    rows.sums.push_back(multiplyBlock(
        b, block, [&](int64_t) { return ArrayRef<Quad>(ones); }, rows.pairs,
        quadOf(b.zero())));
  return rows;
}

// Sum 2c + r of a lane belongs to its channel c and its row r.
static void addProducts(GpuBuilder &b, WeightFragments &weights,
                        const RowOperands &rows,
                        MutableArrayRef<Value> totals) {
  auto operands = [&](int64_t step) { return weights.operands(step); };
  // math.fma would become a call of libdevice.
  auto fma = [&](Value x, Value y, Value z) -> Value {
    return LLVM::FMAOp::create(b, x, y, z);
  };
  for (int64_t block : llvm::seq(b.plan.blocksPerStepGroup())) {
    if (b.plan.layout.scheme.isDense()) {
      llvm::copy(multiplyBlock(b, block, operands, rows.pairs,
                               {totals[0], totals[1], totals[2], totals[3]}),
                 totals.begin());
      continue;
    }
    Quad dots = multiplyBlock(b, block, operands, rows.pairs, quadOf(b.zero()));
    for (auto [index, total] : llvm::enumerate(totals)) {
      int64_t channel = int64_t(index) / 2;
      if (b.plan.hasOffsetTerm())
        total = fma(weights.offset(block, channel), rows.sums[block][index % 2],
                    total);
      total = fma(weights.scale(block, channel), dots[index], total);
    }
  }
}

void qfuse::buildStepGroupProduct(GpuBuilder &b,
                                  MutableArrayRef<WeightFragments> strips,
                                  ActivationTile &tile, Address stepGroup,
                                  MutableArrayRef<Value> totals) {
  int64_t rowTiles = b.plan.rowTiles(), count = std::ssize(strips);
  std::vector<std::optional<RowOperands>> rows(rowTiles);
  // The inner loop's operands stay in registers, so the dimension with fewer of
  // them goes inside.
  bool rowsAreInner = rowTiles < 2 * count;
  for (int64_t turn : llvm::seq(rowTiles * count)) {
    int64_t strip = rowsAreInner ? turn / rowTiles : turn % count;
    int64_t rowTile = rowsAreInner ? turn % rowTiles : turn / count;
    if (!rows[rowTile])
      rows[rowTile] = loadRows(b, tile, stepGroup, rowTile);
    addProducts(b, strips[strip], *rows[rowTile],
                totals.slice(4 * (strip * rowTiles + rowTile), 4));
  }
}
