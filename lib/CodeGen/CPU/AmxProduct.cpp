//===- AmxProduct.cpp - A tile of rows against all of K, with AMX ---------===//
//
// Each block has its own scales, and only vector instructions can apply them.
// AMX reaches those through memory alone, and takes about 150 cycles from a
// load to a stored product. So its products go into a ring on the stack, a few
// blocks ahead of the rescaling.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/CPU/Kernels.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// The products run this many blocks ahead. A block is rescaled before another
/// takes its slot, so the ring needs no more.
static constexpr int64_t kAmxLead = 2;

Address qfuse::allocateAmxRing(KernelBuilder &b) {
  const Tile &tile = b.plan.tile;
  return b.allocateOnStack(kAmxLead * tile.rows * tile.strips *
                           b.plan.vectorBytes());
}

namespace {

class AmxProduct {
public:
  AmxProduct(KernelBuilder &b, Address staged, Address packed, Address ring,
             int64_t rows)
      : b(b), plan(b.plan), copy(plan.amxCopy()), staged(staged),
        packed(packed), ring(ring), rows(rows), columns(plan.tile.strips) {}

  /// An AMX register for each 16 rows and each column.
  Values multiply(Value block);
  void store(ArrayRef<Value> products, Value block);
  /// `totals` has a register for each row and column.
  void rescale(Value block, Values &totals);

private:
  StagedWeights getWeights(Value block) {
    int64_t size = plan.layout.block;
    return {b, b.advance(staged, block, plan.stagedSizes().blockBytes(size)),
            size};
  }
  /// Where the ring keeps a block's dot products for one row and column.
  Address locateDots(Value block, int64_t row, int64_t column) {
    return b.advance(ring, b.rem(block, kAmxLead),
                     rows * columns * plan.vectorBytes()) +
           (column * rows + row) * plan.vectorBytes();
  }

  KernelBuilder &b;
  const KernelPlan &plan;
  KernelPlan::AmxCopy copy;
  Address staged, packed, ring;
  int64_t rows, columns;
};

} // namespace

Values AmxProduct::multiply(Value block) {
  StagedWeights weights = getWeights(block);
  Address values = b.advance(packed + copy.values, block, copy.blockBytes);
  int64_t rowBytes = plan.packedRowBytes(), lines = copy.depthBytes / 4;
  Values sums;
  while (std::ssize(sums) < rows / kAmxRows * columns)
    sums.push_back(b.zeroAmx());
  for (int64_t byte = 0; byte < copy.blockBytes; byte += copy.depthBytes) {
    Values codes(columns);
    for (int64_t row = 0; row < rows; row += kAmxRows) {
      Value own = b.loadAmx(values + (row * rowBytes + byte), kAmxRows,
                            copy.depthBytes, rowBytes);
      for (int64_t column : llvm::seq(columns)) {
        if (!codes[column])
          codes[column] = b.loadAmx(
              weights.locate(byte / 4 / plan.parts(), 0, column), lines,
              plan.vectorBytes(), columns * plan.vectorBytes());
        Value &sum = sums[row / kAmxRows * columns + column];
        sum = b.multiplyAdd(sum, codes[column], own);
      }
    }
  }
  return sums;
}

void AmxProduct::store(ArrayRef<Value> products, Value block) {
  for (auto [index, product] : llvm::enumerate(products))
    b.storeAmx(product, locateDots(block, int64_t(index) / columns * kAmxRows,
                                   int64_t(index) % columns));
}

void AmxProduct::rescale(Value block, Values &totals) {
  StagedWeights weights = getWeights(block);
  SmallVector<Factors> factors;
  for (int64_t column : llvm::seq(columns))
    factors.push_back(weights.factors(column));
  Address both = b.advance(packed + copy.factors, block, kAmxFactorsBytes);
  for (int64_t row : llvm::seq(rows)) {
    auto broadcast = [&](int64_t byte) -> Value {
      return vector::BroadcastOp::create(
          b, b.floats(),
          b.loadScalar(b.getF32Type(),
                       both + (row * plan.packedRowBytes() + byte)));
    };
    Factors own = {plan.isInteger ? broadcast(0) : nullptr,
                   plan.hasOffsetTerm() ? broadcast(4) : nullptr};
    for (int64_t column : llvm::seq(columns)) {
      Value &total = totals[row * columns + column];
      Value dots = b.load(b.dots(), locateDots(block, row, column));
      total = b.addBlock(total, dots, factors[column], own);
    }
  }
}

void qfuse::buildAmxProduct(KernelBuilder &b, Address staged, Address packed,
                            Address totals, Address ring, int64_t rows,
                            function_ref<void(Value)> meanwhile) {
  AmxProduct product(b, staged, packed, ring, rows);
  int64_t blocks = b.plan.amxCopy().blocks, size = b.plan.vectorBytes();
  int64_t lead = std::min(kAmxLead, blocks);
  b.loop(b.index(0), b.index(lead), 1, [&](Value block) {
    Values products = product.multiply(block);
    meanwhile(block);
    product.store(products, block);
  });
  Values sums;
  for (int64_t cell : llvm::seq(rows * b.plan.tile.strips))
    sums.push_back(b.load(b.floats(), totals + cell * size));
  if (lead < blocks)
    b.loop(b.index(lead), b.index(blocks), 1, sums, [&](Value block) {
      Values products = product.multiply(block);
      meanwhile(block);
      product.rescale(b.sub(block, b.index(lead)), sums);
      product.store(products, block);
    });
  b.loop(b.index(blocks - lead), b.index(blocks), 1, sums,
         [&](Value block) { product.rescale(block, sums); });
  for (auto [cell, sum] : llvm::enumerate(sums))
    b.store(sum, totals + int64_t(cell) * size);
}
