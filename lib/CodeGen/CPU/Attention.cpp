//===- Attention.cpp - Attention, page by page ----------------------------===//
//
// A task takes the queries that share a head of keys, and walks through the
// cache once. For each page of tokens it computes the scores, turns them into
// weights against the largest score so far, and adds the weighted values to
// sums that it rescales when that largest score has grown.
//
// A page that a query cannot see leaves its sums exactly as they were, so the
// result does not depend on how tokens were cut into chunks or tasks.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/Quant/CacheLayout.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

static constexpr int64_t kTokens = CacheLayout::kTokens;
/// From here on, f16 rounds to infinity.
static constexpr double kF16Limit = 65520;
/// A score this far under the highest weighs 0, so products stay normal floats.
static constexpr double kLowestScore = -60;
/// A larger tile would leave no register for the next load.
static constexpr int64_t kMostQueries = 6, kMostVectors = 8;

void qfuse::generate(FloatBuilder &b, AppendOp op) {
  CacheLayout layout{int64_t(op.getHeadSize())};
  int64_t size = layout.headSize;
  b.loop(b.index(0), b.index(widthOf(op.getKeys()) / size), 1, [&](Value head) {
    Address piece = b.advance({op.getPage()}, head, layout.pieceBytes());
    Address keys = b.advance(piece, op.getToken(), 2);
    Address values =
        b.advance(piece + layout.valuesOffset(), op.getToken(), 2 * size);
    b.forEachVector(size, [&](Value at, int64_t count) {
      auto readHalves = [&](Value row) -> Value {
        Value x = b.read(row, b.add(b.mul(head, size), at), count);
        // An infinite key could get the weight 0, but a NaN reaches the
        // results.
        Value fits = b.isBelow(b.times(x, x), b.like(x, kF16Limit * kF16Limit));
        return arith::TruncFOp::create(b,
                                       VectorType::get(count, b.getF16Type()),
                                       b.select(fits, x, b.like(x, NAN)));
      };
      b.store(readHalves(op.getValues()), b.advance(values, at, 2));
      Value bits = b.bitcast(readHalves(op.getKeys()), b.getI16Type());
      Address first = b.advance(keys, at, 2 * kTokens);
      for (int64_t lane : llvm::seq(count))
        b.store(vector::ExtractOp::create(b, bits, lane),
                first + 2 * kTokens * lane);
    });
  });
}

namespace {

/// Floats in the scratch memory, `width` for each query.
struct Buffer {
  Address start;
  int64_t width;
};

class Attention {
public:
  Attention(FloatBuilder &b, AttendOp::Adaptor op);
  void build();

private:
  Buffer allocate(int64_t width);
  Address locate(Buffer buffer, Value query, Value column = nullptr);
  Value loadScalar(Address address, int64_t count);
  /// A query's row, and its head's first column.
  std::pair<Value, Value> findQuery(Value query);

  void start(Value query);
  void multiply(Buffer left, Value depth, Address right, Buffer into,
                bool accumulates);
  void multiplyColumns(Buffer left, Value depth, Address right, Buffer into,
                       bool accumulates, int64_t first, int64_t end);
  Values findSlots(Value page);
  void weigh(Value query, ArrayRef<Value> slots);
  void finish(Value query);

  FloatBuilder &b;
  AttendOp::Adaptor op;
  CacheLayout layout;
  int64_t lanes, group, window;
  /// The queries that are multiplied at once, and room for whole such tiles.
  int64_t tileQueries, capacity;
  int64_t scratchBytes = 0;
  Value allRows, rows, count;
  Buffer queries, scores, sums, highest, rescale, totals;
};

} // namespace

Attention::Attention(FloatBuilder &b, AttendOp::Adaptor op)
    : b(b), op(op), layout{int64_t(op.getHeadSize())}, lanes(b.isa.lanes),
      group(int64_t(op.getGroup())),
      window(op.getWindow().value_or(INT32_MAX)) {
  int64_t most = int64_t(op.getRows()) * group;
  tileQueries = ceilDiv(most, ceilDiv(most, kMostQueries));
  capacity = roundUp(most, tileQueries);
  queries = allocate(layout.headSize);
  scores = allocate(kTokens);
  sums = allocate(layout.headSize);
  highest = allocate(1);
  rescale = allocate(1);
  totals = allocate(lanes);
  allRows = memref::DimOp::create(b, op.getQueries(), b.index(0));
  rows =
      b.min(b.sub(allRows, op.getFirstRow()), b.index(int64_t(op.getRows())));
  count = b.mul(b.ceilDiv(b.mul(rows, group), tileQueries), tileQueries);
}

Buffer Attention::allocate(int64_t width) {
  int64_t end = scratchBytes + roundUp(4 * capacity * width, kCacheLineBytes);
  return {Address{op.getScratch()} + std::exchange(scratchBytes, end), width};
}

Address Attention::locate(Buffer buffer, Value query, Value column) {
  return b.advance(b.advance(buffer.start, query, 4 * buffer.width), column, 4);
}

Value Attention::loadScalar(Address address, int64_t count) {
  return b.broadcast(b.loadScalar(b.getF32Type(), address), count);
}

/// A query past the last row repeats that row, so that its tile is whole.
std::pair<Value, Value> Attention::findQuery(Value query) {
  Value own = b.div(query, group);
  Value row = b.add(op.getFirstRow(), b.min(own, b.sub(rows, b.index(1))));
  Value first = b.mul(op.getHead(), group);
  return {row, b.mul(b.add(first, b.rem(query, group)), layout.headSize)};
}

void Attention::start(Value query) {
  auto [row, first] = findQuery(query);
  b.forEachVector(layout.headSize, [&](Value at, int64_t size) {
    Value x = b.read(op.getQueries(), {row, b.add(first, at)}, size);
    x = b.times(x, b.like(x, 1 / std::sqrt(double(layout.headSize))));
    b.store(x, locate(queries, query, at));
    b.store(b.like(x, 0), locate(sums, query, at));
  });
  b.store(b.splat(b.getF32Type(), std::numeric_limits<float>::lowest()),
          locate(highest, query));
  b.store(b.splat(b.floats(lanes), 0), locate(totals, query));
}

/// into = rescale * into + left * right, or just the product. `right` is f16,
/// `depth` rows as wide as `into`.
void Attention::multiply(Buffer left, Value depth, Address right, Buffer into,
                         bool accumulates) {
  // A head of 72 is four whole registers, and then half of one.
  int64_t whole = into.width / (2 * lanes) * (2 * lanes);
  if (whole != 0)
    multiplyColumns(left, depth, right, into, accumulates, 0, whole);
  if (whole != into.width)
    multiplyColumns(left, depth, right, into, accumulates, whole, into.width);
}

void Attention::multiplyColumns(Buffer left, Value depth, Address right,
                                Buffer into, bool accumulates, int64_t first,
                                int64_t end) {
  int64_t size = std::gcd(lanes, end - first), vectors = kMostVectors;
  while ((end - first) / size % vectors != 0 ||
         vectors * tileQueries > b.isa.registers * 3 / 4)
    --vectors;
  auto halves = VectorType::get(size, b.getF16Type());

  auto multiplyTile = [&](Value query, Value column) {
    auto cell = [&](int64_t index) {
      return locate(into, query, column) +
             4 * (index / vectors * into.width + index % vectors * size);
    };
    Values tile(tileQueries * vectors, b.splat(b.floats(size), 0));
    for (int64_t index : llvm::seq(accumulates ? std::ssize(tile) : 0)) {
      Value factor =
          loadScalar(locate(rescale, query) + index / vectors * 4, size);
      tile[index] = b.times(factor, b.load(b.floats(size), cell(index)));
    }
    // Tile by tile, this runs through the next page in the order of memory.
    Address ahead =
        b.advance(right + int64_t(op.getPageBytes()), column, 2 * left.width);
    b.loop(b.index(0), depth, 1, tile, [&](Value k) {
      int64_t bytes = 2 * vectors * size;
      for (int64_t line = 0; op.getRows() == 1 && line < bytes;
           line += kCacheLineBytes)
        b.prefetch(b.advance(ahead + line, k, bytes));
      Address line = b.advance(b.advance(right, column, 2), k, 2 * into.width);
      Values operands;
      for (int64_t next : llvm::seq(vectors))
        operands.push_back(arith::ExtFOp::create(
            b, b.floats(size), b.load(halves, line + 2 * size * next)));
      for (int64_t next : llvm::seq(tileQueries)) {
        Value x =
            loadScalar(locate(left, query, k) + 4 * left.width * next, size);
        for (auto [sum, operand] :
             llvm::zip(llvm::drop_begin(tile, next * vectors), operands))
          sum = b.fma(x, operand, sum);
      }
    });
    for (auto [index, sum] : llvm::enumerate(tile))
      b.store(sum, cell(int64_t(index)));
  };
  b.loop(b.index(0), count, tileQueries, [&](Value query) {
    b.loop(b.index(first), b.index(end), vectors * size,
           [&](Value column) { multiplyTile(query, column); });
  });
}

static Value broadcastIndex(FloatBuilder &b, Value index) {
  return b.broadcast(arith::IndexCastOp::create(b, b.getI32Type(), index),
                     b.isa.lanes);
}

/// The slots of a page's tokens. A masked one is later than any query.
Values Attention::findSlots(Value page) {
  Value first = broadcastIndex(b, b.mul(page, kTokens));
  Values slots;
  for (int64_t token = 0; token < kTokens; token += lanes) {
    Value &own = slots.emplace_back(b.add(
        first, b.constant(b.getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(
                   int32_t(token), int32_t(token + lanes)))))));
    if (!op.getVisible())
      continue;
    Value visible = b.load(VectorType::get(lanes, b.getI8Type()),
                           b.advance({op.getVisible()}, page, kTokens) + token);
    Value isMasked = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, visible,
                                           b.like(visible, 0));
    own = b.select(isMasked, b.like(own, INT32_MAX), own);
  }
  return slots;
}

/// Turns one query's scores into weights.
void Attention::weigh(Value query, ArrayRef<Value> slots) {
  // Without a causal mask, treat each query as the last token, so that it sees
  // every key.
  Value own = broadcastIndex(
      b, op.getVisible() ? b.add(op.getFirstSlot(), findQuery(query).first)
                         : b.sub(allRows, b.index(1)));
  Address row = locate(scores, query);
  Value before = loadScalar(locate(highest, query), lanes), top = before;
  Values seen;
  for (auto [index, slot] : llvm::enumerate(slots)) {
    // The comparison is unsigned, so it also rejects a slot after the query's.
    Value distance = b.sub(own, slot);
    Value isSeen = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, distance,
                                         b.like(own, double(window)));
    Value score = b.load(b.floats(lanes), row + 4 * lanes * int64_t(index));
    seen.push_back(b.select(isSeen, score, b.like(score, -INFINITY)));
    top = b.atLeast(top, seen.back());
  }
  Value scalar = b.largest(top);
  b.store(scalar, locate(highest, query));
  top = b.broadcast(scalar, lanes);

  Value factor = b.exp(b.minus(before, top), kLowestScore);
  b.store(vector::ExtractOp::create(b, factor, 0), locate(rescale, query));
  Value total = b.times(factor, b.load(b.floats(lanes), locate(totals, query)));
  for (auto [index, score] : llvm::enumerate(seen)) {
    Value weight = b.exp(b.minus(score, top), kLowestScore);
    b.store(weight, row + 4 * lanes * int64_t(index));
    total = b.plus(total, weight);
  }
  b.store(total, locate(totals, query));
}

void Attention::finish(Value query) {
  auto [row, first] = findQuery(query);
  // The highest score weighs 1, so the total is less only if nothing was seen.
  Value total = b.sum(b.load(b.floats(lanes), locate(totals, query)));
  Value one = b.like(total, 1), factor = b.over(one, b.atLeast(total, one));
  b.forEachVector(layout.headSize, [&](Value at, int64_t size) {
    Value x = b.load(b.floats(size), locate(sums, query, at));
    x = b.times(x, b.broadcast(factor, size));
    b.write(x, op.getInto(), {row, b.add(first, at)});
  });
}

void Attention::build() {
  b.loop(b.index(0), count, 1, [&](Value query) { start(query); });
  Value first = b.add(op.getFirstSlot(), op.getFirstRow()),
        end = op.getVisible() ? b.add(first, rows) : allRows;
  Value oldest = b.sub(first, b.min(first, b.index(window - 1)));
  Address head = b.advance({op.getCache()}, op.getHead(), layout.pieceBytes());
  Value firstPage = b.div(oldest, kTokens);
  b.loop(firstPage, b.ceilDiv(end, kTokens), 1, [&](Value page) {
    Address piece = b.advance(head, page, int64_t(op.getPageBytes()));
    multiply(queries, b.index(layout.headSize), piece, scores, false);
    Values slots = findSlots(page);
    b.loop(b.index(0), count, 1, [&](Value query) { weigh(query, slots); });
    // Later slots may hold anything, and 0 * NaN is not 0.
    Value filled = b.min(b.sub(end, b.mul(page, kTokens)), b.index(kTokens));
    multiply(scores, filled, piece + layout.valuesOffset(), sums, true);
  });
  b.loop(b.index(0), b.mul(rows, group), 1,
         [&](Value query) { finish(query); });
}

void qfuse::buildAttention(FloatBuilder &b, AttendOp::Adaptor op) {
  Attention(b, op).build();
}
