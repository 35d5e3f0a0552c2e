//===- SequenceTasks.cpp - Loops of the ops that read the batch -----------===//

#include "qfuse/Transforms/Schedule/SpanMemory.h"
#include "qfuse/Transforms/Schedule/TaskBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;
using runtime::kPageTokens;

/// So many queries, with their scores and sums, stay in L1.
static constexpr int64_t kQueriesPerTask = 24;
/// Attention has spans until a row has so many tasks, but none that is shorter
/// than these tokens. They ignore the threads, so that results do too.
static constexpr int64_t kTasksPerRow = 128, kSpanTokens = 512;
/// A task reads so many columns of each row, which is enough for a stream.
static constexpr int64_t kConvolvedColumns = 256;
/// The state of so many columns stays in L1 from token to token.
static constexpr int64_t kRecurrentColumns = 32;

void qfuse::buildTask(TaskBuilder &b, TakeRowsOp op, Value row) {
  Value wanted = b.view(b.getArgument(op.getBatch()),
                        b.index(offsetof(runtime::Batch, wanted)),
                        runtime::kChunkRows, b.getI32Type());
  Value from = b.viewRow(op.getInput(), b.loadIndex(wanted, row));
  memref::CopyOp::create(b, from, b.viewRow(op, row));
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

namespace {
/// What one row sees of a cache. The fields are `qfuse.attend`'s.
struct Sight {
  Sight(TaskBuilder &b, Value cache, Value batch, Value rows, Value row);

  /// Narrows a local cache to the row's own sequence.
  void findSequence(TaskBuilder &b, AttentionOp op, Value row);

  Value firstRow, rows, slot, pages, offset, visible, biasRow;
  int64_t stride = 1;
};
} // namespace

// A local cache is one segment, with no past.
Sight::Sight(TaskBuilder &b, Value cache, Value batch, Value rows, Value row)
    : firstRow(b.index(0)), rows(rows), slot(row), pages(b.locate(cache).bytes),
      offset(b.index(0)), visible(pages) {
  if (!batch)
    return;
  auto groups = StateOp::listGroups(cast<ModuleOp>(b.symbols.getOp()));
  size_t group = StateOp::findGroup(groups, cast<CacheType>(cache.getType()));
  auto segment = SegmentOp::create(b, b.getArgument(batch), row);
  firstRow = segment.getFirstRow();
  this->rows = segment.getRows();
  slot = b.add(segment.getPast(), b.sub(row, firstRow));
  offset = std::exchange(pages,
                         b.viewBytes(segment.getPages(),
                                     b.index(int64_t(sizeof(void *) * group))));
  visible = segment.getVisible();
  stride = std::ssize(groups);
}

// To see every key, each query stands in the place of the last.
void Sight::findSequence(TaskBuilder &b, AttentionOp op, Value row) {
  auto divide = [&](Value x, Value y) {
    return b.createOrFold<arith::DivUIOp>(x, y);
  };
  Value keys = b.locate(op.getCache()).rows, one = b.index(1),
        sequence = b.index(0);
  Value ownPages = b.ceilDiv(keys, kPageTokens), share = rows;
  if (op.getSequences()) {
    Value count = b.getArgument(op.getSequences());
    share = divide(b.add(rows, b.sub(count, one)), count);
    sequence = divide(row, share);
    firstRow = b.mul(sequence, share);
    rows = b.min(share, b.sub(rows, firstRow));
    ownPages = divide(ownPages, count);
    Value firstPage = b.mul(sequence, ownPages);
    pages = b.viewBytes(
        pages,
        b.mul(firstPage, op.getCache().getType().getGroup().pageBytes()));
    keys = b.min(b.mul(ownPages, kPageTokens),
                 b.sub(keys, b.mul(firstPage, kPageTokens)));
  }
  slot = b.sub(keys, one);
  if (!op.getBias())
    return;
  Value owner = op.getBiasPerSequence() ? sequence : b.index(0);
  if (op.getBiasPerQuery())
    owner = b.add(b.mul(owner, share), b.sub(row, firstRow));
  biasRow = b.mul(owner, ownPages);
}

void qfuse::buildTask(TaskBuilder &b, WriteCacheOp op, Value row) {
  Sight sight(b, op, op.getBatch(), b.countRows(*RowCount::ofWork(op)), row);
  Value number = b.div(sight.slot, kPageTokens), page;
  if (op.getBatch())
    page =
        b.viewBytes(PageOp::create(b, sight.pages, b.mul(number, sight.stride)),
                    sight.offset);
  else
    page = b.viewBytes(sight.pages,
                       b.mul(number, op.getType().getGroup().pageBytes()));
  Value keys = b.viewRow(op.getKeys(), row),
        values = op.getValues() ? b.viewRow(op.getValues(), row) : nullptr;
  AppendOp::create(b, keys, values, page, b.rem(sight.slot, kPageTokens),
                   op.getType());
}

static Value countSpans(TaskBuilder &b, AttentionOp op, Value rows,
                        int64_t runs) {
  if (!op.getBatch())
    return b.index(1);
  CacheType type = op.getCache().getType();
  Value longest = b.loadIndex(b.view(b.getArgument(op.getBatch()),
                                     b.index(offsetof(runtime::Batch, longest)),
                                     1, b.getI64Type()),
                              b.index(0));
  Value spans = b.min(
      b.div(b.min(longest, b.index(type.getGroup().window)), kSpanTokens),
      b.min(b.index(ceilDiv(kTasksPerRow, runs)),
            arith::DivUIOp::create(b, b.index(SpanMemory::kSumRows), rows)));
  return arith::MaxSIOp::create(b, spans, b.index(1));
}

void qfuse::buildLoops(TaskBuilder &b, AttentionOp op) {
  constexpr int64_t kAny = ShapedType::kDynamic;
  CacheType type = op.getCache().getType();
  // A task takes one run of the queries that share a head of keys. Mostly that
  // is all of them.
  int64_t sharing = op.countHeads() / type.getHeads(),
          group = std::min(sharing, kQueriesPerTask);
  while (sharing % group != 0)
    --group;
  int64_t runs = op.countHeads() / group;
  Value rows = b.countRows(*RowCount::ofWork(op)), one = b.index(1);
  Value spans = countSpans(b, op, rows, runs), isCut = b.less(one, spans);
  SpanMemory memory(op);
  Value own = b.locatePlanned(op, 1);
  auto viewSpan = [&](Value span, int64_t offset, int64_t width) {
    return b.view(
        own, b.add(b.index(offset), b.mul(b.mul(span, rows), 4 * width)),
        {kAny, kAny}, b.getF32Type(), {b.mul(rows, spans), b.index(width)});
  };

  // Each row has tasks, but only those of a tile's first row do anything.
  b.parallelLoop(b.mul(b.mul(rows, spans), runs), [&](Value task) {
    // A head's tiles follow each other and share its keys in the cache. The
    // last has the most work, and goes first, so that threads end together.
    Value span = arith::RemUIOp::create(b, task, spans);
    task = arith::DivUIOp::create(b, task, spans);
    Value head = arith::DivUIOp::create(b, task, rows);
    Value row = b.sub(b.sub(rows, one), arith::RemUIOp::create(b, task, rows));
    Sight sight(b, op.getCache(), op.getBatch(), rows, row);
    if (type.getLocal())
      sight.findSequence(b, op, row);
    auto attend = [&](int64_t tileRows) {
      Value queries = b.viewMatrix(op.getQueries());
      Value sums = viewSpan(span, 0, memory.sumWidth);
      Value into = b.select(isCut, sums, b.viewMatrix(op));
      Value totals =
          viewSpan(span, memory.getTotalsOffset(), memory.totalWidth);
      Value end = b.add(sight.firstRow, sight.rows);
      Value sinks =
          op.getSinks() ? b.viewRow(op.getSinks(), b.index(0)) : nullptr;
      Value ahead = op.getAhead() ? b.viewTensor(b.locate(op.getAhead()),
                                                 op.getAhead().getType())
                                  : nullptr;
      Value bias = op.getBias() ? b.viewMatrix(op.getBias()) : nullptr;
      b.needScratch(
          AttendOp::create(b, queries, head, row, end, sight.slot, sight.pages,
                           sight.offset, sight.visible, span, spans, into,
                           totals, ScratchOp::create(b, b.getBytesType()),
                           sinks, ahead, bias, sight.biasRow, type, tileRows,
                           group, sharing / group, sight.stride,
                           APFloat(op.findScale()), op.getBiasPerQuery(),
                           bias && widthOf(op.getBias()) != kPageTokens)
              .getScratchBytes());
    };
    auto attendTile = [&] {
      int64_t tileRows = ceilDiv(kQueriesPerTask, group);
      b.when(b.less(b.rem(b.sub(row, sight.firstRow), tileRows), one),
             [&] { attend(tileRows); });
    };
    // An encoder gets all its rows at once, so it needs no one-row kernel.
    if (type.getLocal() && !op.getSequences() &&
        RowCount::ofWork(op) ==
            RowCount::ofWork(findOwner(op.getCache()).getDefiningOp()))
      return attendTile();
    b.branch(b.atMost(sight.rows, one), [&] { attend(1); }, attendTile);
  });
  if (type.getLocal())
    return;
  b.when(isCut, [&] {
    forEachRow(b, rows, [&](Value row) {
      Value sums = viewSpan(b.index(0), 0, memory.sumWidth);
      Value totals =
          viewSpan(b.index(0), memory.getTotalsOffset(), memory.totalWidth);
      JoinSpansOp::create(b, sums, totals, row, rows, spans, b.viewMatrix(op),
                          op.countHeads(), type.getValueSize());
    });
  });
}

//===----------------------------------------------------------------------===//
// Recurrences
//===----------------------------------------------------------------------===//

void qfuse::buildLoops(TaskBuilder &b, ConvolveOp op) {
  int64_t width = widthOf(op), taps = widthOf(op.getTaps());
  int64_t count = std::gcd(width, kConvolvedColumns);
  Value input = b.viewMatrix(op.getInput()), into = b.viewMatrix(op);
  Value weights = b.viewRow(op.getTaps(), b.index(0), b.index(0), width * taps);
  b.parallelLoop(b.index(width / count), [&](Value task) {
    ConvolveColumnsOp::create(
        b, input, weights, b.mul(task, count), b.getArgument(op.getBatch()),
        b.locate(op.getState()).bytes, into, count, width, taps);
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
  Value into = b.viewMatrix(op);
  auto inputs =
      llvm::map_to_vector(op.getOperands().drop_back(2),
                          [&](Value operand) { return b.viewMatrix(operand); });
  b.parallelLoop(b.index(width / count), [&](Value task) {
    DeltaColumnsOp::create(b, inputs[0], inputs[1], inputs[2], inputs[3],
                           inputs[4], b.mul(task, count),
                           b.getArgument(op.getBatch()),
                           b.locate(op.getState()).bytes, into, count, keySize,
                           valueSize, heads * keySize / widthOf(op.getKeys()));
  });
}
