//===- Attention.cpp - Attention, page by page ----------------------------===//
//
// A task takes the queries that share a head of keys, and walks through the
// cache once. For each page of tokens it computes the scores, turns them into
// weights against the largest score so far, and adds the weighted values to
// sums that it rescales when that largest score has grown.
//
// A page that a query cannot see leaves its sums exactly as they were, so the
// result does not depend on how tokens were cut into chunks or tiles. Only
// spans change its last bits.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

static constexpr int64_t kTokens = runtime::kPageTokens;
/// A score this far under the highest weighs 0, so products stay normal floats.
static constexpr double kLowestScore = -60;
/// A larger tile would leave no register for the next load.
static constexpr int64_t kMostQueries = 6, kMostVectors = 8;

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
  /// A query's row, and its head.
  std::pair<Value, Value> findQuery(Value query);
  /// How many later slots a row sees.
  Value findAhead(Value row);

  void start(Value query);
  /// `next` is the same matrix in the next page, if it should be prefetched.
  void multiply(Buffer left, Value depth, Address right,
                std::optional<Address> next, Buffer into, bool accumulates);
  void multiplyColumns(Buffer left, Value depth, Address right,
                       std::optional<Address> next, Buffer into,
                       bool accumulates, int64_t first, int64_t end);
  Address findPiece(Value page);
  void gatherLatents(Address piece);
  Values findSlots(Value page);
  Values readBias(Value query, Value page);
  void weigh(Value query, ArrayRef<Value> slots, Value page, Address piece);
  void finish(Value query);

  FloatBuilder &b;
  AttendOp::Adaptor op;
  CacheType cache;
  runtime::CacheLayout layout;
  int64_t lanes, group, window;
  /// The queries that are multiplied at once, and room for whole such tiles.
  int64_t tileQueries, capacity;
  int64_t scratchBytes = 0;
  Value rows, count;
  Buffer queries, scores, sums, highest, rescale, totals;
  /// One page's values of a latent cache, laid out as other caches store them.
  Address latents;
};

} // namespace

Attention::Attention(FloatBuilder &b, AttendOp::Adaptor op)
    : b(b), op(op), cache(cast<CacheType>(op.getCache())),
      layout(cache.getGroup().layout), lanes(b.isa.lanes),
      group(int64_t(op.getGroup())), window(cache.getGroup().window) {
  int64_t most = int64_t(op.getRows()) * group;
  tileQueries = ceilDiv(most, ceilDiv(most, kMostQueries));
  capacity = roundUp(most, tileQueries);
  queries = allocate(layout.headSize);
  scores = allocate(kTokens);
  sums = allocate(cache.getValueSize());
  highest = allocate(1);
  rescale = allocate(1);
  totals = allocate(lanes);
  latents = Address{op.getScratch()} + scratchBytes;
  rows = b.min(b.sub(op.getEndRow(), op.getFirstRow()),
               b.index(int64_t(op.getRows())));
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
  return {row, b.add(b.mul(op.getHead(), group), b.rem(query, group))};
}

Value Attention::findAhead(Value row) {
  return b.min(b.loadIndex(op.getAhead(), row),
               b.sub(op.getEndRow(), b.add(row, b.index(1))));
}

void Attention::start(Value query) {
  auto [row, head] = findQuery(query);
  Value first = b.mul(head, layout.headSize);
  int64_t turned = countTurned(layout);
  double scale = op.getScale().convertToDouble() / double(turned);
  auto copy = [&](Value at, int64_t size) {
    Value x = b.read(op.getQueries(), {row, b.add(first, at)}, size);
    x = b.times(turned > 1 ? turn(b, x) : x, b.like(x, scale));
    b.store(x, locate(queries, query, at));
  };
  if (turned > 1)
    b.loop(b.index(0), b.index(layout.headSize), turned,
           [&](Value at) { copy(at, turned); });
  else
    b.forEachVector(layout.headSize, copy);
  b.forEachVector(sums.width, [&](Value at, int64_t size) {
    b.store(b.splat(b.floats(size), 0), locate(sums, query, at));
  });
  b.store(b.splat(b.getF32Type(), std::numeric_limits<float>::lowest()),
          locate(highest, query));
  b.store(b.splat(b.floats(lanes), 0), locate(totals, query));
  // The first span has already seen the sink, which so far is the highest
  // score.
  if (op.getSinks())
    b.when(b.less(op.getSpan(), b.index(1)), [&] {
      b.store(b.read(op.getSinks(), head, 1), locate(highest, query));
      b.store(b.splat(b.getF32Type(), 1), locate(totals, query));
    });
}

/// into = rescale * into + left * right, or just the product. `right` is in
/// the cache: `depth` rows as wide as `into`.
void Attention::multiply(Buffer left, Value depth, Address right,
                         std::optional<Address> next, Buffer into,
                         bool accumulates) {
  // A head of 72 is four whole registers, and then half of one.
  int64_t whole = into.width / (2 * lanes) * (2 * lanes);
  if (whole != 0)
    multiplyColumns(left, depth, right, next, into, accumulates, 0, whole);
  if (whole != into.width)
    multiplyColumns(left, depth, right, next, into, accumulates, whole,
                    into.width);
}

void Attention::multiplyColumns(Buffer left, Value depth, Address right,
                                std::optional<Address> next, Buffer into,
                                bool accumulates, int64_t first, int64_t end) {
  int64_t size = std::gcd(lanes, end - first), vectors = kMostVectors;
  while ((end - first) / size % vectors != 0 ||
         vectors * tileQueries > b.isa.registers * 3 / 4)
    --vectors;
  int64_t element = layout.elementBytes;
  auto loadFloats = [&](Address address) -> Value {
    if (element == 4)
      return b.load(b.floats(size), address);
    if (layout.hasScales())
      return arith::SIToFPOp::create(
          b, b.floats(size),
          b.load(VectorType::get(size, b.getI8Type()), address));
    return arith::ExtFOp::create(
        b, b.floats(size),
        b.load(VectorType::get(size, b.getF16Type()), address));
  };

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
    Address coming =
        b.advance(next.value_or(right), column, element * left.width);
    b.loop(b.index(0), depth, 1, tile, [&](Value k) {
      int64_t bytes = element * vectors * size;
      for (int64_t line = 0; next && op.getRows() == 1 && line < bytes;
           line += kCacheLineBytes)
        b.prefetch(b.advance(coming + line, k, bytes));
      Address line =
          b.advance(b.advance(right, column, element), k, element * into.width);
      Values operands;
      for (int64_t vector : llvm::seq(vectors))
        operands.push_back(loadFloats(line + element * size * vector));
      for (int64_t own : llvm::seq(tileQueries)) {
        Value x =
            loadScalar(locate(left, query, k) + 4 * left.width * own, size);
        for (auto [sum, operand] :
             llvm::zip(llvm::drop_begin(tile, own * vectors), operands))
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
    if (cache.getLocal())
      continue;
    Value visible = b.load(VectorType::get(lanes, b.getI8Type()),
                           b.advance({op.getVisible()}, page, kTokens) + token);
    Value isMasked = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, visible,
                                           b.like(visible, 0));
    own = b.select(isMasked, b.like(own, INT32_MAX), own);
  }
  return slots;
}

/// The row is kept within the bias, whose size nothing else checks.
Values Attention::readBias(Value query, Value page) {
  if (!op.getBias())
    return {};
  auto [own, head] = findQuery(query);
  Value row = b.add(op.getBiasRow(), page), one = b.index(1);
  if (op.getBiasPerQuery())
    row = b.add(row, b.mul(b.sub(own, op.getFirstRow()),
                           b.ceilDiv(b.add(op.getFirstSlot(), one), kTokens)));
  row = b.min(row,
              b.sub(memref::DimOp::create(b, op.getBias(), b.index(0)), one));
  Value first = op.getBiasPerHead() ? b.mul(head, kTokens) : b.index(0);
  Values bias;
  for (int64_t token = 0; token < kTokens; token += lanes)
    bias.push_back(
        b.read(op.getBias(), {row, b.add(first, b.index(token))}, lanes));
  return bias;
}

/// Turns one query's scores into weights. The scales of int8 keys go into the
/// former, and those of its values into the latter.
void Attention::weigh(Value query, ArrayRef<Value> slots, Value page,
                      Address piece) {
  Value own = broadcastIndex(
      b, cache.getLocal()
             ? op.getFirstSlot()
             : b.add(op.getFirstSlot(),
                     b.sub(findQuery(query).first, op.getFirstRow())));
  Value reach = b.like(own, double(window));
  if (op.getAhead()) {
    Value ahead = broadcastIndex(b, findAhead(findQuery(query).first));
    own = b.add(own, ahead);
    reach = b.add(reach, ahead);
  }
  auto scale = [&](Value x, int64_t offset, size_t index) {
    if (!layout.hasScales())
      return x;
    Address scales = piece + offset + 4 * lanes * int64_t(index);
    return b.times(x, b.load(b.floats(lanes), scales));
  };
  Address row = locate(scores, query);
  Value before = loadScalar(locate(highest, query), lanes), top = before;
  Values seen, bias = readBias(query, page);
  for (auto [index, slot] : llvm::enumerate(slots)) {
    // The comparison is unsigned, so it also rejects a slot after the query's.
    Value distance = b.sub(own, slot);
    Value isSeen =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, distance, reach);
    Value score = b.load(b.floats(lanes), row + 4 * lanes * int64_t(index));
    score = scale(score, layout.keyScalesOffset(), index);
    if (!bias.empty())
      score = b.plus(score, bias[index]);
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
    b.store(scale(weight, layout.valueScalesOffset(), index),
            row + 4 * lanes * int64_t(index));
    total = b.plus(total, weight);
  }
  b.store(total, locate(totals, query));
}

void Attention::finish(Value query) {
  auto [row, head] = findQuery(query);
  Value first = b.mul(head, sums.width);
  // The highest score weighs 1, so the total is less only if nothing was seen.
  Value total = b.sum(b.load(b.floats(lanes), locate(totals, query)));
  Value one = b.like(total, 1), factor = b.over(one, b.atLeast(total, one));
  b.forEachVector(sums.width, [&](Value at, int64_t size) {
    Value x = b.load(b.floats(size), locate(sums, query, at));
    x = b.times(x, b.broadcast(factor, size));
    b.write(x, op.getInto(), {row, b.add(first, at)});
  });
  if (cache.getLocal())
    return;
  Value column = b.mul(head, 2);
  b.write(loadScalar(locate(highest, query), 1), op.getTotals(), {row, column});
  b.write(b.broadcast(total, 1), op.getTotals(),
          {row, b.add(column, b.index(1))});
}

Address Attention::findPiece(Value page) {
  Address start =
      cache.getLocal()
          ? b.advance({op.getPages()}, page, cache.getGroup().pageBytes())
          : Address{PageOp::create(b, op.getPages(),
                                   b.mul(page, int64_t(op.getStride()))),
                    op.getOffset()};
  return b.advance(start, b.div(op.getHead(), int64_t(op.getSharers())),
                   layout.pieceBytes());
}

/// Transposes the start of the keys, square by square. Each round interleaves
/// the first half of a square's lines with the second.
void Attention::gatherLatents(Address piece) {
  int64_t size = sums.width, side = std::gcd<int64_t>(size, 8);
  auto type = VectorType::get(side, b.getI16Type());
  auto interleave = [&](Value x, Value y, int64_t half) -> Value {
    return vector::ShuffleOp::create(
        b, x, y, llvm::map_to_vector(llvm::seq(side), [&](int64_t lane) {
          return half * side / 2 + lane / 2 + lane % 2 * side;
        }));
  };
  b.loop(b.index(0), b.index(size), side, [&](Value column) {
    b.loop(b.index(0), b.index(kTokens), side, [&](Value token) {
      Address from = b.advance(b.advance(piece, column, 2 * kTokens), token, 2);
      Address to = b.advance(b.advance(latents, token, 2 * size), column, 2);
      Values lines;
      for (int64_t line : llvm::seq(side))
        lines.push_back(b.load(type, from + 2 * kTokens * line));
      for (int64_t round = 1; round < side; round *= 2)
        lines = llvm::map_to_vector(llvm::seq(side), [&](int64_t line) {
          return interleave(lines[line / 2], lines[(line + side) / 2],
                            line % 2);
        });
      for (auto [line, halves] : llvm::enumerate(lines))
        b.store(halves, to + 2 * size * int64_t(line));
    });
  });
}

void Attention::build() {
  b.loop(b.index(0), count, 1, [&](Value query) { start(query); });
  Value first = op.getFirstSlot(), one = b.index(1);
  Value end = b.add(first, cache.getLocal() ? one : rows);
  if (op.getAhead())
    end = b.add(end, findAhead(b.sub(b.add(op.getFirstRow(), rows), one)));
  Value oldest = b.sub(first, b.min(first, b.index(window - 1)));
  Value firstPage = b.div(oldest, kTokens), endPage = b.ceilDiv(end, kTokens);
  auto findSpan = [&](Value span) {
    Value pages = b.mul(b.sub(endPage, firstPage), span);
    return b.add(firstPage, arith::DivUIOp::create(b, pages, op.getSpans()));
  };
  Value begin = findSpan(op.getSpan());
  b.loop(begin, findSpan(b.add(op.getSpan(), one)), 1, [&](Value page) {
    Address piece = findPiece(page);
    Address next = findPiece(b.min(b.add(page, one), b.sub(endPage, one)));
    for (int64_t line = layout.keyScalesOffset();
         op.getRows() == 1 && line < layout.pieceBytes();
         line += kCacheLineBytes)
      b.prefetch(next + line);
    multiply(queries, b.index(layout.headSize), piece, next, scores, false);
    Values slots = findSlots(page);
    b.loop(b.index(0), count, 1,
           [&](Value query) { weigh(query, slots, page, piece); });
    // Later slots may hold anything, and 0 * NaN is not 0.
    Value filled = b.min(b.sub(end, b.mul(page, kTokens)), b.index(kTokens));
    if (cache.getLatent() == 0)
      return multiply(scores, filled, piece + layout.valuesOffset(),
                      next + layout.valuesOffset(), sums, true);
    gatherLatents(piece);
    multiply(scores, filled, latents, std::nullopt, sums, true);
  });
  b.loop(b.index(0), b.mul(rows, group), 1,
         [&](Value query) { finish(query); });
}

void qfuse::buildAttention(FloatBuilder &b, AttendOp::Adaptor op) {
  Attention(b, op).build();
}

void qfuse::generate(FloatBuilder &b, JoinSpansOp op) {
  auto size = int64_t(op.getSize());
  b.loop(b.index(0), b.index(int64_t(op.getHeads())), 1, [&](Value head) {
    auto findRow = [&](Value span) {
      return b.add(op.getRow(), b.mul(span, op.getRows()));
    };
    auto readTotals = [&](Value span, int64_t column) {
      return b.read(op.getTotals(),
                    {findRow(span), b.add(b.mul(head, 2), b.index(column))}, 1);
    };
    Values top = {readTotals(b.index(0), 0)}, total = {b.like(top[0], 0)};
    b.loop(b.index(1), op.getSpans(), 1, top, [&](Value span) {
      top[0] = b.atLeast(top[0], readTotals(span, 0));
    });
    // Each span's total becomes its weight.
    b.loop(b.index(0), op.getSpans(), 1, total, [&](Value span) {
      Value weight =
          b.times(b.exp(b.minus(readTotals(span, 0), top[0]), kLowestScore),
                  readTotals(span, 1));
      b.write(weight, op.getTotals(),
              {findRow(span), b.add(b.mul(head, 2), b.index(1))});
      total[0] = b.plus(total[0], weight);
    });
    Value divisor = b.atLeast(total[0], b.like(total[0], 1));
    b.forEachVector(size, [&](Value at, int64_t count) {
      auto spread = [&](Value one) {
        return b.broadcast(vector::ExtractOp::create(b, one, 0), count);
      };
      Value column = b.add(b.mul(head, size), at);
      Values sum = {b.splat(b.floats(count), 0)};
      b.loop(b.index(0), op.getSpans(), 1, sum, [&](Value span) {
        Value x = b.read(op.getSums(), {findRow(span), column}, count);
        sum[0] = b.fma(spread(readTotals(span, 1)), x, sum[0]);
      });
      b.write(b.over(sum[0], spread(divisor)), op.getInto(),
              {op.getRow(), column});
    });
  });
}
