//===- RowJobs.cpp - A workgroup's row of each op -------------------------===//

#include "qfuse/CodeGen/GPU/Product.h"
#include "qfuse/CodeGen/GPU/Sequence.h"

#include "qfuse/Transforms/Schedule/TaskBuilder.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace qfuse;

static void copyRow(ProgramBuilder &b, Value from, Value fromRow, Value to,
                    Value toRow, Value firstColumn) {
  b.spread(widthOf(from), [&](Value column) {
    b.write(b.read(from, fromRow, column), to, toRow,
            b.add(firstColumn, column));
  });
}

static void buildRow(ProgramBuilder &b, linalg::GenericOp op, Value row) {
  b.buildRow(op, row);
}

static void buildRow(ProgramBuilder &b, EmbedOp op, Value row) {
  Value table = op.getWeight();
  int64_t k = widthOf(table);
  b.repeat(widthOf(op) / k, [&](Value piece) {
    piece = piece ? piece : b.index(0);
    Value token = b.read(op.getTokens(), row, piece), first = b.mul(piece, k);
    auto lookUp = [&] {
      // Unsigned, so that no id can read outside the table.
      Value entry = b.toIndex(arith::MinUIOp::create(
          b, token, b.word(op.getWeight().getType().getDimSize(0) - 1)));
      if (KernelOp kernel = b.kernels.find(table))
        return lookUpChannel(b, getLayout(kernel.getType()),
                             b.getAddressOf(table), entry,
                             b.advance(b.locateRow(op, row), first, 4));
      copyRow(b, table, entry, op, row, first);
    };
    if (!op.getGiven())
      return lookUp();
    b.branch(
        b.less(token, b.word(0)),
        [&] { copyRow(b, op.getGiven(), row, op, row, first); }, lookUp);
  });
}

static void buildRow(ProgramBuilder &b, TakeRowsOp op, Value row) {
  Address wanted =
      Address{b.getAddressOf(op.getBatch())} + offsetof(runtime::Batch, wanted);
  copyRow(b, op.getInput(),
          b.getIndex(b.getI32Type(), b.advance(wanted, row, 4)), op, row,
          b.index(0));
}

static void buildRow(ProgramBuilder &b, TopKOp op, Value row) {
  int64_t width = widthOf(op.getScores());
  auto lanes = std::min(b.threads, int64_t(llvm::bit_ceil(uint64_t(width))));
  Value last = b.index(width - 1),
        lowest = b.constant(b.getI64IntegerAttr(INT64_MIN));
  auto higher = [&](Value x, Value y) { return b.max(x, y); };
  IndexBuilder::Values bound = {b.constant(b.getI64IntegerAttr(INT64_MAX))};
  b.loop(b.index(0), b.index(widthOf(op)), 1, bound, [&](Value round) {
    IndexBuilder::Values best = {lowest};
    b.loop(b.thread, b.index(width), b.threads, best, [&](Value column) {
      Value score = b.read(op.getScores(), row, column);
      Value rank = buildRank(b, score, b.sub(last, column));
      best[0] = higher(best[0], b.select(b.less(rank, bound[0]), rank, lowest));
    });
    bound[0] = b.reduce(best[0], lanes, higher);
    b.spread(1, [&](Value) {
      Value place = arith::TruncIOp::create(b, b.getI32Type(), bound[0]);
      b.write(b.sub(b.toWord(last), place), op, row, round);
    });
  });
}

static void buildRow(ProgramBuilder &b, PackActivationsOp op, Value row) {
  FloatKind kind = getPackedRow(op).floats;
  b.spread(widthOf(op.getInput()), [&](Value k) {
    b.putFloat(b.read(op.getInput(), row, k), kind,
               b.advance(b.locateRow(op, row), k, bytesOf(kind)));
  });
}

static void buildRow(ProgramBuilder &b, WriteCacheOp op, Value row) {
  appendHeads(b, op, row, b.index(0), op.getType().getHeads());
}

void qfuse::buildRows(ProgramBuilder &b) {
  SmallVector<Operation *> ops = b.getOps();
  b.forTile(1, 1, [&](Value row, Value) {
    for (Operation *op : ops) {
      b.setLoc(op->getLoc());
      if (op != ops.front())
        b.barrier();
      llvm::TypeSwitch<Operation *>(op)
          .Case<linalg::GenericOp, EmbedOp, TakeRowsOp, TopKOp,
                PackActivationsOp, WriteCacheOp>(
              [&](auto own) { buildRow(b, own, row); })
          .Default([&](Operation *) { b.unsupported = op; });
    }
  });
}
