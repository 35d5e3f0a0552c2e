//===- CacheView.cpp - Finding and writing a row's pages ------------------===//

#include "qfuse/CodeGen/GPU/Sequence.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace qfuse;
using runtime::kPageTokens;
using runtime::Segment;

Address qfuse::locateBatchRow(ProgramBuilder &b, Value batch, Value row) {
  return b.advance(Address{b.getAddressOf(batch)} +
                       offsetof(runtime::Batch, rows),
                   row, sizeof(runtime::Batch::Row));
}

CacheView::CacheView(ProgramBuilder &b, Value cache, Value batch, Value row)
    : type(cast<CacheType>(cache.getType())), layout(type.getGroup().layout),
      firstRow(b.index(0)), rows(b.rows), slot(row), b(b), row(row),
      start(b.getAddressOf(cache)) {
  if (!batch)
    return;
  auto groups = StateOp::listGroups(b.program->getParentOfType<ModuleOp>());
  stride = std::ssize(groups);
  group = int64_t(StateOp::findGroup(groups, type));
  Address segment = {b.getAddress(locateBatchRow(b, batch, row) +
                                  offsetof(runtime::Batch::Row, segment))};
  auto getField = [&](size_t offset) {
    return b.getIndex(b.getI32Type(), segment + int64_t(offset));
  };
  firstRow = getField(offsetof(Segment, firstRow));
  rows = getField(offsetof(Segment, rows));
  slot = b.add(getField(offsetof(Segment, past)), b.sub(row, firstRow));
  pages = b.getAddress(segment + offsetof(Segment, pages));
  visible = b.getAddress(segment + offsetof(Segment, visible));
}

void CacheView::findSequence(AttentionOp op) {
  keys = b.getRowsOf(op.getCache());
  sequence = b.index(0);
  share = rows;
  if (!op.getSequences())
    return;
  auto divide = [&](Value x, Value y) {
    return b.createOrFold<arith::DivUIOp>(x, y);
  };
  Value count = b.toIndex(b.getScalar(op.getSequences()));
  share = divide(b.add(rows, b.sub(count, b.index(1))), count);
  sequence = divide(row, share);
  firstRow = b.mul(sequence, share);
  rows = b.min(share, b.sub(rows, firstRow));
  Value ownPages = divide(b.ceilDiv(keys, kPageTokens), count);
  firstPage = b.mul(sequence, ownPages);
  keys = b.min(b.mul(ownPages, kPageTokens),
               b.sub(keys, b.mul(firstPage, kPageTokens)));
}

// It is kept within the bias, whose size nothing else checks.
Value CacheView::findBiasRow(AttentionOp op, Value further, Value page) {
  Value owner = op.getBiasPerSequence() ? sequence : b.index(0);
  if (op.getBiasPerQuery())
    owner = b.add(b.mul(owner, share), b.add(b.sub(row, firstRow), further));
  return b.min(b.add(b.mul(owner, b.ceilDiv(keys, kPageTokens)), page),
               b.sub(b.getRowsOf(op.getBias()), b.index(1)));
}

Address CacheView::locatePiece(Value page, Value head) {
  if (firstPage)
    page = b.add(firstPage, page);
  Address own =
      pages ? Address{b.add(start,
                            b.getAddress(b.advance(Address{pages} + 8 * group,
                                                   page, 8 * stride)))}
            : b.jump(start, page, type.getGroup().pageBytes());
  return b.advance(own, head, layout.pieceBytes());
}

// The runtime passes no flags for a sequence that has no padding.
Value CacheView::isVisible(Value at) {
  if (!visible)
    return b.constant(b.getBoolAttr(true));
  Value isPlain = b.isZero(visible);
  Value flag = b.get(b.getI8Type(), {b.select(isPlain, pages, visible),
                                     b.select(isPlain, b.index(0), at)});
  Value bits = arith::ExtUIOp::create(b, b.getI32Type(), flag);
  return b.merge(isPlain, b.less(b.word(0), bits));
}

std::pair<Value, Value> CacheView::findSeen(Value count, Value ahead) {
  if (type.getLocal())
    return {b.index(0), keys};
  return {b.max(b.index(0), b.sub(slot, b.index(type.getGroup().window - 1))),
          ahead
              ? b.add(findLastSeen(b.sub(count, b.index(1)), ahead), b.index(1))
              : b.add(slot, count)};
}

Value CacheView::findLastSeen(Value further, Value ahead) {
  Value last = b.add(slot, further);
  if (!ahead)
    return last;
  Value own = b.add(row, further);
  return b.add(last,
               b.min(b.toIndex(b.read(ahead, own, b.index(0))),
                     b.sub(b.add(firstRow, rows), b.add(own, b.index(1)))));
}

void qfuse::turnFloats(DeviceBuilder &b, Address floats, int64_t size,
                       const runtime::CacheLayout &layout) {
  b.rotate(floats, b.index(size), countTurned(layout), /*radix=*/2);
}

/// Stores the scale of a head in shared memory, and then its codes.
static void storeBytes(DeviceBuilder &b, Address floats, int64_t size,
                       Address scale, Address codes, int64_t stride) {
  // The largest size, which a NaN or an infinity makes a NaN.
  auto widen = [&](Value x, Value y) {
    return b.fma(y, b.real(0), b.atLeast(x, y));
  };
  IndexBuilder::Values found = {b.real(0)};
  b.loop(b.thread, b.index(size), b.threads, found, [&](Value at) {
    found[0] =
        widen(found[0],
              math::AbsFOp::create(b, b.getFloat(b.advance(floats, at, 4))));
  });
  Value largest = b.reduce(found[0], b.threads, widen), most = b.real(127);
  b.spread(1, [&](Value) { b.put(b.over(largest, most), scale); });
  Value factor = b.over(most, b.atLeast(largest, b.real(1e-30)));
  b.spread(size, [&](Value at) {
    // Adding this leaves the nearest integer in the low bits.
    Value x =
        b.fma(b.getFloat(b.advance(floats, at, 4)), factor, b.real(3 << 22));
    b.put(Value(arith::TruncIOp::create(b, b.getI8Type(),
                                        b.bitcast(x, b.getI32Type()))),
          b.advance(codes, at, stride));
  });
  b.barrier();
}

void qfuse::appendHeads(ProgramBuilder &b, WriteCacheOp op, Value row,
                        Value firstHead, int64_t count) {
  CacheView view(b, op, op.getBatch(), row);
  const runtime::CacheLayout &layout = view.layout;
  int64_t size = layout.headSize, bytes = layout.elementBytes;
  Value page = b.div(view.slot, kPageTokens),
        token = b.rem(view.slot, kPageTokens);
  auto forKeysAndValues =
      [&](Value head,
          function_ref<void(Value, Address, int64_t, Address)> body) {
        Address piece = view.locatePiece(page, head),
                scales = b.advance(piece, token, 4);
        body(op.getKeys(), b.advance(piece, token, bytes), bytes * kPageTokens,
             scales + layout.keyScalesOffset());
        if (op.getValues())
          body(op.getValues(),
               b.advance(piece + layout.valuesOffset(), token, bytes * size),
               bytes, scales + layout.valueScalesOffset());
      };
  if (!layout.hasScales())
    return b.spread(count * size, [&](Value place) {
      Value column = b.add(b.mul(firstHead, size), place);
      forKeysAndValues(b.div(column, size), [&](Value from, Address to,
                                                int64_t stride, Address) {
        Value x = b.read(from, row, column);
        to = b.advance(to, b.rem(column, size), stride);
        if (bytes == 4)
          return b.put(x, to);
        // An infinite key could get the weight 0, but a NaN reaches the
        // results.
        Value fits = b.isBelow(math::AbsFOp::create(b, x), b.real(kF16Limit));
        b.putFloat(b.select(fits, x, b.real(NAN)), FloatKind::F16, to);
      });
    });

  DeviceBuilder::Scope scope(b);
  Address floats = b.takeShared(4 * size);
  b.repeat(count, [&](Value next) {
    Value head = next ? b.add(firstHead, next) : firstHead;
    forKeysAndValues(
        head, [&](Value from, Address to, int64_t stride, Address scale) {
          b.spread(size, [&](Value at) {
            b.put(b.read(from, row, b.add(b.mul(head, size), at)),
                  b.advance(floats, at, 4));
          });
          b.barrier();
          if (stride != bytes)
            turnFloats(b, floats, size, layout);
          storeBytes(b, floats, size, scale, to, stride);
        });
  });
}
