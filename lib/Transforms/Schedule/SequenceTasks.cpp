//===- SequenceTasks.cpp - Loops of the ops that mix tokens ---------------===//

#include "qfuse/Transforms/Schedule/TaskBuilder.h"

#include "qfuse/Quant/CacheLayout.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;

/// So many queries, with their scores and sums, stay in L1.
static constexpr int64_t kQueriesPerTask = 24;
/// A task reads so many columns of each row, which is enough for a stream.
static constexpr int64_t kConvolvedColumns = 256;
/// The state of so many columns stays in L1 from token to token.
static constexpr int64_t kRecurrentColumns = 32;

/// From one page of the cache to the next. A context's pages hold all states.
static int64_t getPageBytes(TaskBuilder &b, CacheType cache) {
  return cache.getLocal()
             ? cache.getPageBytes()
             : StateOp::countPageBytes(cast<ModuleOp>(b.symbols.getOp()));
}

/// The slot of the first of `rows`, which are the batch's last tokens.
static Value getFirstSlot(TaskBuilder &b, Value batch, Value rows) {
  return batch ? b.sub(b.locate(batch).rows, rows) : b.index(0);
}

void qfuse::buildTask(TaskBuilder &b, WriteCacheOp op, Value row) {
  Value rows = b.countRows(*RowCount::ofWork(op));
  Value slot = b.add(getFirstSlot(b, op.getBatch(), rows), row);
  Value page =
      b.viewBytes(b.locate(op).bytes, b.mul(b.div(slot, CacheLayout::kTokens),
                                            getPageBytes(b, op.getType())));
  Value keys = b.viewRow(op.getKeys(), row),
        values = b.viewRow(op.getValues(), row);
  AppendOp::create(b, keys, values, page, b.rem(slot, CacheLayout::kTokens),
                   op.getType().getSize());
}

void qfuse::buildLoops(TaskBuilder &b, AttentionOp op) {
  CacheType type = op.getCache().getType();
  int64_t group = widthOf(op.getQueries()) / type.getWidth();
  Value rows = b.countRows(*RowCount::ofWork(op)),
        firstSlot = getFirstSlot(b, op.getBatch(), rows);
  Value queries = b.viewMatrix(op.getQueries()), into = b.viewMatrix(op);
  Value cache = b.locate(op.getCache()).bytes;
  Value visible = op.getBatch() ? b.locate(op.getBatch()).bytes : nullptr;
  auto runTiles = [&](int64_t tileRows) {
    Value tiles = b.ceilDiv(rows, tileRows);
    b.parallelLoop(b.mul(tiles, type.getHeads()), [&](Value task) {
      // A head's tiles follow each other and share its keys in the cache. The
      // last has the most work, and goes first, so that threads end together.
      Value head = arith::DivUIOp::create(b, task, tiles);
      Value later = arith::RemUIOp::create(b, task, tiles);
      Value row = b.mul(b.sub(b.sub(tiles, b.index(1)), later), tileRows);
      Value scratch = ScratchOp::create(b, b.getBytesType());
      auto attend =
          AttendOp::create(b, queries, head, row, cache, visible, firstSlot,
                           into, scratch, tileRows, group, type.getSize(),
                           getPageBytes(b, type), op.getWindowAttr());
      b.needScratch(attend.getScratchBytes());
    });
  };
  int64_t tileRows = ceilDiv(kQueriesPerTask, group);
  // An encoder gets all its rows at once, so it needs no one-row kernel.
  if (type.getLocal())
    return runTiles(tileRows);
  b.branch(
      b.atMost(rows, b.index(1)), [&] { runTiles(1); },
      [&] { runTiles(tileRows); });
}

void qfuse::buildLoops(TaskBuilder &b, ConvolveOp op) {
  int64_t width = widthOf(op), taps = widthOf(op.getTaps());
  int64_t count = std::gcd(width, kConvolvedColumns);
  Value history = b.locate(op.getState()).bytes;
  Value input = b.viewMatrix(op.getInput()), into = b.viewMatrix(op);
  Value weights = b.viewRow(op.getTaps(), b.index(0), b.index(0), width * taps);
  b.parallelLoop(b.index(width / count), [&](Value task) {
    ConvolveColumnsOp::create(b, input, weights, b.mul(task, count), history,
                              into, count, taps);
  });
}

// Columns of values do not depend on each other, so even one head keeps several
// threads busy. Going token by token costs a twentieth of a decoder block's
// matmuls.
void qfuse::buildLoops(TaskBuilder &b, DeltaRuleOp op) {
  auto keySize = int64_t(op.getKeySize());
  int64_t width = widthOf(op), heads = widthOf(op.getRates());
  int64_t valueSize = width / heads,
          count = std::gcd(valueSize, kRecurrentColumns);
  Value matrices = b.locate(op.getState()).bytes, into = b.viewMatrix(op);
  auto inputs =
      llvm::map_to_vector(op.getOperands().drop_back(),
                          [&](Value operand) { return b.viewMatrix(operand); });
  b.parallelLoop(b.index(width / count), [&](Value task) {
    DeltaColumnsOp::create(b, inputs[0], inputs[1], inputs[2], inputs[3],
                           inputs[4], b.mul(task, count), matrices, into, count,
                           keySize, valueSize,
                           heads * keySize / widthOf(op.getKeys()));
  });
}
