//===- PartSequences.cpp - Loops of the ops that mix tokens ---------------===//

#include "qfuse/Transforms/Schedule/PartScheduler.h"

#include "qfuse/Quant/CacheLayout.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;

/// So many queries, with their scores and sums, stay in L1.
static constexpr int64_t kQueriesPerTask = 24;
/// Long enough a run of each row to read it as a stream.
static constexpr int64_t kConvolvedColumns = 256;
/// Their state stays in L1 from token to token.
static constexpr int64_t kRecurrentColumns = 32;

int64_t qfuse::cacheBytesOf(AttentionOp op) {
  auto size = int64_t(op.getHeadSize());
  return widthOf(op.getKeys()) / size * CacheLayout{size}.pieceBytes();
}

void PartScheduler::allocateCache(AttentionOp op) {
  int64_t bytes = cacheBytesOf(op);
  values[op] = op.getVisible()
                   ? takeCache(bytes)
                   : takeWorkspace(op, runtime::kChunkRows /
                                           CacheLayout::kTokens * bytes);
}

int64_t PartScheduler::getBlockBytes(AttentionOp op) const {
  return op.getVisible() ? root.blockBytes : cacheBytesOf(op);
}

/// Of the chunk's first token.
Value PartScheduler::getFirstSlot(AttentionOp op) {
  if (!op.getVisible())
    return b.index(0);
  return b.sub(places[op.getVisible()].rows, places[op.getKeys()].rows);
}

void PartScheduler::append(AttentionOp op, Value row) {
  Value slot = b.add(getFirstSlot(op), row);
  Value block = b.viewBytes(
      values[op], b.mul(b.div(slot, CacheLayout::kTokens), getBlockBytes(op)));
  Value keys = viewOperand(op.getKeys(), row);
  Value rowValues = viewOperand(op.getValues(), row);
  AppendOp::create(b, keys, rowValues, block, b.rem(slot, CacheLayout::kTokens),
                   op.getHeadSize());
}

void PartScheduler::runAlone(AttentionOp op) {
  int64_t heads = widthOf(op.getKeys()) / int64_t(op.getHeadSize()),
          group = widthOf(op.getQueries()) / widthOf(op.getKeys());
  Value rows = places[op].rows, firstSlot = getFirstSlot(op);
  Value queries = viewRows(places[op.getQueries()]),
        into = viewRows(places[op]);
  auto runTiles = [&](int64_t tileRows) {
    Value tiles = b.ceilDiv(rows, tileRows);
    b.parallelLoop(b.mul(tiles, heads), [&](Value task) {
      // A head's tiles follow each other and share its keys in the cache. The
      // last has the most work, and goes first, so that threads end together.
      Value head = arith::DivUIOp::create(b, task, tiles);
      Value later = arith::RemUIOp::create(b, task, tiles);
      Value row = b.mul(b.sub(b.sub(tiles, b.index(1)), later), tileRows);
      Value scratch = ScratchOp::create(b, b.getBytesType());
      auto attend =
          AttendOp::create(b, queries, head, row, values[op],
                           places.lookup(op.getVisible()).bytes, firstSlot,
                           into, scratch, tileRows, group, op.getHeadSize(),
                           getBlockBytes(op), op.getWindowAttr());
      needScratch(attend.getScratchBytes());
    });
  };
  int64_t tileRows = ceilDiv(kQueriesPerTask, group);
  if (!op.getVisible()) // Nothing decodes.
    return runTiles(tileRows);
  b.branch(
      b.atMost(rows, b.index(1)), [&] { runTiles(1); },
      [&] { runTiles(tileRows); });
}

void PartScheduler::runAlone(ConvolveOp op) {
  int64_t width = widthOf(op), taps = widthOf(op.getTaps());
  int64_t count = std::gcd(width, kConvolvedColumns);
  Value history = takeState(4 * width * (taps - 1));
  Value input = viewRows(places[op.getInput()]), into = viewRows(places[op]);
  Value array = viewOperand(op.getTaps(), b.index(0));
  b.parallelLoop(b.index(width / count), [&](Value task) {
    ConvolveColumnsOp::create(b, input, array, b.mul(task, count), history,
                              into, count, taps);
  });
}

// Columns of values do not depend on each other, so even one head keeps several
// threads busy. Token by token is a twentieth of the work of a block's matmuls.
void PartScheduler::runAlone(DeltaRuleOp op) {
  auto keySize = int64_t(op.getKeySize());
  int64_t width = widthOf(op), heads = widthOf(op.getRates());
  int64_t valueSize = width / heads,
          count = std::gcd(valueSize, kRecurrentColumns);
  Value matrices = takeState(4 * width * keySize), into = viewRows(places[op]);
  auto inputs = llvm::map_to_vector(op.getOperands(), [&](Value operand) {
    return viewRows(places[operand]);
  });
  b.parallelLoop(b.index(width / count), [&](Value task) {
    DeltaColumnsOp::create(b, inputs[0], inputs[1], inputs[2], inputs[3],
                           inputs[4], b.mul(task, count), matrices, into, count,
                           keySize, valueSize,
                           heads * keySize / widthOf(op.getKeys()));
  });
}
