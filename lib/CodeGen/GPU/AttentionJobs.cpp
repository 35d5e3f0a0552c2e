//===- AttentionJobs.cpp - Flash attention over pages ---------------------===//
//
// A workgroup takes up to 16 queries that share their keys, and goes through
// its pages. For each it scores the tokens, weighs them under the highest score
// so far, and adds up their values. The highest token's weight is 1, so a total
// under 1 means that the query sees nothing.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/GPU/Sequence.h"

using namespace mlir;
using namespace qfuse;
using runtime::kPageTokens;
using Values = IndexBuilder::Values;

/// The threads that share one query's weights, each with so many tokens.
static constexpr int64_t kWeighers = 8, kWeighed = kPageTokens / kWeighers;
/// Lower than any score, but finite, so that differences of it are too.
static constexpr double kNoScore = -1e38;

namespace {

/// How threads share a product for some queries: `lanes` take its columns, and
/// their teams cut first the queries and then the terms.
struct Sharing {
  Sharing(DeviceBuilder &b, int64_t lanes, int64_t queries)
      : lanes(lanes),
        queryTeams(queries >= 8 ? std::gcd(b.threads / lanes, queries) : 1),
        termTeams(b.threads / lanes / queryTeams),
        queries(queries / queryTeams), lane(b.rem(b.thread, lanes)),
        firstQuery(
            b.mul(b.rem(b.div(b.thread, lanes), queryTeams), this->queries)),
        termTeam(b.div(b.thread, lanes * queryTeams)) {}

  int64_t lanes, queryTeams, termTeams, queries;
  Value lane, firstQuery, termTeam;
};

/// The pages from `first` to `end` are cut into spans of `length`.
struct Spans {
  Spans(DeviceBuilder &b, std::pair<Value, Value> slots, int64_t most)
      : first(b.div(slots.first, kPageTokens)),
        end(b.ceilDiv(slots.second, kPageTokens)),
        length(b.ceilDiv(b.sub(end, first), most)) {}

  Value first, end, length;
};

class FlashAttention {
public:
  FlashAttention(ProgramBuilder &b, CacheView &view, Value row, Value column);

  void build();

private:
  /// Of one of the workgroup's queries.
  Value getRow(Value query) { return b.div(query, work.queries); }
  Value getHead(Value query) {
    return b.add(firstHead, b.rem(query, work.queries));
  }
  Values getCached(Address address, int64_t count);
  void stageQueries();
  void score(Address piece);
  void weigh(Address piece, Value firstSlot, Value &highest, Value &weight);
  void addValues(Address piece, Value firstSlot, MutableArrayRef<Value> sums);
  void finish(Value highest, Value weight, ArrayRef<Value> sums);

  ProgramBuilder &b;
  CacheView &view;
  AttentionOp op;
  AttentionWork work;
  /// `width` is the elements of a value that a thread reads at once.
  int64_t size, valueSize, queries, width;
  Sharing ofKeys, ofValues;
  Value row, rows, span, firstHead, keyHead;
  std::pair<Value, Value> seen;
  Address staged, scores, highests, factors, flags;
};

} // namespace

static Address locateSpan(ProgramBuilder &b, AttentionOp op, Value row,
                          Value head, Value span) {
  AttentionWork work(op);
  Value query = b.add(b.mul(row, work.heads * work.group), head);
  return b.advance({b.getOwnMemory(op)},
                   b.add(b.mul(query, b.tile.spans), span),
                   work.getSpanBytes());
}

FlashAttention::FlashAttention(ProgramBuilder &b, CacheView &view, Value row,
                               Value column)
    : b(b), view(view), op(b.getLast<AttentionOp>()), work(op), size(work.size),
      valueSize(work.valueSize), queries(b.tile.rows * work.queries),
      width(view.type.getLatent() != 0 ? 1 : std::gcd(size, 2)),
      ofKeys(b, kPageTokens / 2, queries),
      ofValues(b,
               std::clamp<int64_t>(
                   int64_t(llvm::bit_ceil(uint64_t(valueSize / width))),
                   b.threads / 8, b.threads),
               queries),
      row(row), rows(b.min(b.index(b.tile.rows),
                           b.sub(b.add(view.firstRow, view.rows), row))),
      span(b.rem(column, b.tile.spans)),
      firstHead(b.mul(b.div(column, b.tile.spans), work.queries)),
      keyHead(b.div(firstHead, work.group)),
      seen(view.findSeen(rows, op.getAhead())) {}

Values FlashAttention::getCached(Address address, int64_t count) {
  if (!view.layout.hasScales())
    return b.getFloats(
        count, view.layout.elementBytes == 4 ? FloatKind::F32 : FloatKind::F16,
        address);
  Value bits = arith::ExtUIOp::create(
      b, b.getI32Type(), b.get(b.getIntegerType(8 * count), address));
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t byte) -> Value {
    Value code =
        arith::ShRSIOp::create(b, b.shift(bits, 8 * byte - 24), b.word(24));
    return arith::SIToFPOp::create(b, b.getF32Type(), code);
  });
}

void FlashAttention::stageQueries() {
  double scale = op.findScale() / double(countTurned(view.layout));
  b.spread(queries * size, [&](Value place) {
    Value query = b.div(place, size);
    Value own = b.add(row, b.min(getRow(query), b.sub(rows, b.index(1))));
    Value column = b.add(b.mul(getHead(query), size), b.rem(place, size));
    b.put(b.times(b.read(op.getQueries(), own, column), b.real(scale)),
          b.advance(staged, place, 4));
  });
  b.barrier();
  turnFloats(b, staged, queries * size, view.layout);
}

// A thread has two tokens. Slots that nobody has written give scores too, which
// `weigh` never uses.
void FlashAttention::score(Address piece) {
  int64_t bytes = view.layout.elementBytes, teams = ofKeys.termTeams;
  int64_t unroll = size % teams == 0 ? std::gcd(size / teams, 8) : 1;
  Address keys = b.advance(piece, ofKeys.lane, 2 * bytes);
  Address own = b.advance(staged, ofKeys.firstQuery, 4 * size);
  Values sums(2 * ofKeys.queries, b.real(0));
  b.loop(b.mul(ofKeys.termTeam, unroll), b.index(size), teams * unroll, sums,
         [&](Value first) {
           Values lines;
           for (int64_t next : llvm::seq(unroll))
             lines.append(
                 getCached(b.advance(keys, first, bytes * kPageTokens) +
                               next * bytes * kPageTokens,
                           2));
           for (int64_t query : llvm::seq(ofKeys.queries)) {
             Values q = b.getMany(unroll, b.getF32Type(),
                                  b.advance(own, first, 4) + 4 * query * size);
             for (auto [place, key] : llvm::enumerate(lines)) {
               Value &sum = sums[2 * query + place % 2];
               sum = b.fma(q[place / 2], key, sum);
             }
           }
         });
  Value line = b.add(b.mul(ofKeys.termTeam, queries), ofKeys.firstQuery);
  Address into =
      b.advance(b.advance(scores, line, 4 * kPageTokens), ofKeys.lane, 8);
  for (int64_t query : llvm::seq(ofKeys.queries))
    b.put(ArrayRef(sums).slice(2 * query, 2), into + 4 * kPageTokens * query);
  b.barrier();
}

void FlashAttention::weigh(Address piece, Value firstSlot, Value &highest,
                           Value &weight) {
  const runtime::CacheLayout &layout = view.layout;
  Value hasQuery = b.less(b.thread, b.index(queries * kWeighers));
  Value query = b.min(b.div(b.thread, kWeighers), b.index(queries - 1));
  Value firstToken = b.mul(b.rem(b.thread, kWeighers), kWeighed);
  Value further = b.min(getRow(query), b.sub(rows, b.index(1)));
  Value last = view.findLastSeen(further, op.getAhead());
  Value oldest =
      b.max(b.index(0), b.sub(b.add(view.slot, further),
                              b.index(view.type.getGroup().window - 1)));
  Address line =
      b.advance(b.advance(scores, query, 4 * kPageTokens), firstToken, 4);
  auto getScales = [&](int64_t offset) {
    return layout.hasScales()
               ? b.getMany(kWeighed, b.getF32Type(),
                           b.advance(piece + offset, firstToken, 4))
               : Values();
  };
  auto higher = [&](Value x, Value y) { return b.atLeast(x, y); };

  Values own = b.getMany(kWeighed, b.getF32Type(), line), sees, lives;
  for (int64_t team : llvm::seq<int64_t>(1, ofKeys.termTeams))
    for (auto [x, more] :
         llvm::zip(own, b.getMany(kWeighed, b.getF32Type(),
                                  line + 4 * kPageTokens * queries * team)))
      x = b.plus(x, more);
  for (auto [x, scale] : llvm::zip(own, getScales(layout.keyScalesOffset())))
    x = b.times(x, scale);
  Value top = highest, biasRow, biasColumn = firstToken;
  if (op.getBias()) {
    biasRow = view.findBiasRow(op, further, b.div(firstSlot, kPageTokens));
    if (widthOf(op.getBias()) != kPageTokens)
      biasColumn = b.add(b.mul(getHead(query), kPageTokens), firstToken);
  }
  for (auto [next, x] : llvm::enumerate(own)) {
    Value at = b.add(b.add(firstSlot, firstToken), b.index(int64_t(next)));
    Value isLive = b.both(b.atMost(seen.first, at), b.less(at, seen.second));
    isLive = b.both(isLive, view.isVisible(b.select(isLive, at, seen.first)));
    lives.push_back(b.select(isLive, b.word(1), b.word(0)));
    if (!view.type.getLocal())
      isLive = b.both(isLive, b.both(b.atMost(oldest, at), b.atMost(at, last)));
    // Only minus infinity hides a token, and not a bias that is very low.
    if (biasRow) {
      Value bias = b.read(op.getBias(), biasRow,
                          b.add(biasColumn, b.index(int64_t(next))));
      isLive = b.both(isLive, b.isBelow(b.real(-INFINITY), bias));
      x = b.atLeast(b.plus(x, bias), b.real(kNoScore));
    }
    sees.push_back(isLive);
    top = higher(top, b.select(isLive, x, b.real(kNoScore)));
  }
  b.put(top, b.advance(highests, b.thread, 4));
  b.spread(kWeighers,
           [&](Value) { b.put(lives, b.advance(flags, firstToken, 4)); });
  b.barrier();

  for (Value other : b.getMany(kWeighers, b.getF32Type(),
                               b.advance(highests, query, 4 * kWeighers)))
    top = higher(top, other);
  Value factor = b.exp(b.minus(std::exchange(highest, top), top), -86);
  weight = b.times(weight, factor);
  Values scales = getScales(layout.valueScalesOffset());
  for (auto [next, x] : llvm::enumerate(own)) {
    x = b.select(sees[next], b.exp(b.minus(x, top), -86), b.real(0));
    weight = b.plus(weight, x);
    if (!scales.empty())
      x = b.select(sees[next], b.times(x, scales[next]), b.real(0));
  }
  b.when(hasQuery, [&] {
    b.put(own, line);
    b.when(b.isZero(firstToken),
           [&] { b.put(factor, b.advance(factors, query, 4)); });
  });
  b.barrier();
}

// `sums` has, for each of the thread's queries, its columns of values.
void FlashAttention::addValues(Address piece, Value firstSlot,
                               MutableArrayRef<Value> sums) {
  constexpr int64_t kUnroll = 4;
  int64_t bytes = view.layout.elementBytes,
          count = std::ssize(sums) / ofValues.queries;
  // A latent cache's values are its keys, whose tokens lie side by side.
  bool isLatent = view.type.getLatent() != 0;
  Address start = piece + (isLatent ? 0 : view.layout.valuesOffset());
  int64_t tokenBytes = bytes * (isLatent ? 1 : size),
          columnBytes = bytes * (isLatent ? kPageTokens : width);
  Values totals;
  for (auto [cell, sum] : llvm::enumerate(sums))
    totals.push_back(
        b.times(sum, b.getFloat(b.advance(factors, ofValues.firstQuery, 4) +
                                4 * (int64_t(cell) / count))));
  Address weights = b.advance(scores, ofValues.firstQuery, 4 * kPageTokens);
  Value end = b.min(b.index(kPageTokens), b.sub(seen.second, firstSlot));
  b.loop(
      b.mul(ofValues.termTeam, kUnroll), end, ofValues.termTeams * kUnroll,
      totals, [&](Value first) {
        Values lives = b.getMany(kUnroll, b.getI32Type(),
                                 b.advance(flags, first, 4)),
               values;
        for (int64_t next : llvm::seq(kUnroll)) {
          Address line =
              b.advance(start, first, tokenBytes) + next * tokenBytes;
          for (int64_t turn : llvm::seq(count / width)) {
            Value column =
                b.min(b.add(ofValues.lane, b.index(turn * ofValues.lanes)),
                      b.index(valueSize / width - 1));
            // A slot that is not live may hold anything, and 0 times NaN is
            // NaN.
            for (Value x :
                 getCached(b.advance(line, column, columnBytes), width))
              values.push_back(b.select(b.isZero(lives[next]), b.real(0), x));
          }
        }
        for (int64_t query : llvm::seq(ofValues.queries)) {
          Values own =
              b.getMany(kUnroll, b.getF32Type(),
                        b.advance(weights, first, 4) + 4 * kPageTokens * query);
          for (auto [place, x] : llvm::enumerate(values)) {
            Value &total = totals[query * count + int64_t(place) % count];
            total = b.fma(own[place / count], x, total);
          }
        }
      });
  llvm::copy(totals, sums.begin());
  b.barrier();
}

void FlashAttention::finish(Value highest, Value weight, ArrayRef<Value> sums) {
  int64_t count = std::ssize(sums) / ofValues.queries;
  Address parts = b.takeShared(4 * ofValues.termTeams * queries * valueSize);
  Address weights = b.takeShared(4 * b.threads),
          tops = b.takeShared(4 * b.threads);
  b.put(weight, b.advance(weights, b.thread, 4));
  b.put(highest, b.advance(tops, b.thread, 4));
  Value line = b.add(b.mul(ofValues.termTeam, queries), ofValues.firstQuery);
  for (int64_t turn : llvm::seq(count / width)) {
    Value column = b.add(ofValues.lane, b.index(turn * ofValues.lanes));
    b.when(b.less(column, b.index(valueSize / width)), [&] {
      for (int64_t query : llvm::seq(ofValues.queries))
        b.put(sums.slice(query * count + turn * width, width),
              b.advance(b.advance(parts, line, 4 * valueSize), column,
                        4 * width) +
                  4 * valueSize * query);
    });
  }
  b.barrier();

  auto addAll = [&](Address first, int64_t terms, int64_t stride) {
    Value total = b.getFloat(first);
    for (int64_t next : llvm::seq<int64_t>(1, terms))
      total = b.plus(total, b.getFloat(first + next * stride));
    return total;
  };
  b.spread(b.mul(rows, work.queries * valueSize), [&](Value place) {
    Value query = b.div(place, valueSize), at = b.rem(place, valueSize);
    Value sum = addAll(b.advance(parts, place, 4), ofValues.termTeams,
                       4 * queries * valueSize);
    Value total =
        addAll(b.advance(weights, query, 4 * kWeighers), kWeighers, 4);
    Value own = b.add(row, getRow(query)), head = getHead(query);
    if (b.tile.spans == 1)
      return b.write(b.over(sum, b.atLeast(total, b.real(1))), op, own,
                     b.add(b.mul(head, valueSize), at));
    Address into = locateSpan(b, op, own, head, span);
    b.put(sum, b.advance(into, at, 4));
    b.when(b.isZero(at), [&] {
      b.put(b.getFloat(b.advance(tops, query, 4 * kWeighers)),
            into + 4 * valueSize);
      b.put(total, into + 4 * (valueSize + 1));
    });
  });
}

void FlashAttention::build() {
  Spans spans(b, seen, b.tile.spans);
  Value first = b.add(spans.first, b.mul(span, spans.length));
  Value end = b.min(spans.end, b.add(first, spans.length));
  b.when(b.less(first, end), [&] {
    b.buildPrologue();
    for (WriteCacheOp write : b.program.getOps<WriteCacheOp>())
      b.when(b.equal(end, spans.end),
             [&] { appendHeads(b, write, row, keyHead, 1); });

    // The highest score, the weight under it, and then the sums.
    Values state(2 + ofValues.queries * width *
                         ceilDiv(valueSize / width, ofValues.lanes),
                 b.real(0));
    state[0] = b.real(kNoScore);
    // The first span has already seen the sink. One weigher counts its weight.
    if (op.getSinks()) {
      Value head = getHead(b.div(b.thread, kWeighers)),
            isFirst = b.isZero(span);
      state[0] =
          b.select(isFirst, b.read(op.getSinks(), b.index(0), head), state[0]);
      state[1] = b.select(b.both(isFirst, b.isZero(b.rem(b.thread, kWeighers))),
                          b.real(1), state[1]);
    }
    {
      DeviceBuilder::Scope scope(b);
      staged = b.takeShared(4 * queries * size);
      scores = b.takeShared(4 * ofKeys.termTeams * queries * kPageTokens);
      highests = b.takeShared(4 * b.threads);
      factors = b.takeShared(4 * queries);
      flags = b.takeShared(4 * kPageTokens);
      stageQueries();
      b.loop(first, end, 1, state, [&](Value page) {
        Address piece = view.locatePiece(page, keyHead);
        Value firstSlot = b.mul(page, kPageTokens);
        score(piece);
        weigh(piece, firstSlot, state[0], state[1]);
        addValues(piece, firstSlot, MutableArrayRef(state).drop_front(2));
      });
    }
    finish(state[0], state[1], ArrayRef(state).drop_front(2));
  });
}

// Each row has workgroups, but only those of a tile's first row do anything,
// since tiles start anew in each segment.
void qfuse::buildAttend(ProgramBuilder &b) {
  auto op = b.getLast<AttentionOp>();
  b.forTile(1, 1, [&](Value row, Value column) {
    CacheView view(b, op.getCache(), op.getBatch(), row);
    if (!op.getBatch())
      view.findSequence(op);
    b.when(b.isZero(b.rem(b.sub(row, view.firstRow), b.tile.rows)),
           [&] { FlashAttention(b, view, row, column).build(); });
  });
}

void qfuse::buildJoin(ProgramBuilder &b) {
  auto op = b.getLast<AttentionOp>();
  int64_t size = op.getCache().getType().getValueSize();
  b.forTile(1, 1, [&](Value row, Value head) {
    CacheView view(b, op.getCache(), op.getBatch(), row);
    Spans spans(b, view.findSeen(b.index(1), op.getAhead()), b.tile.spans);
    Value pages = b.sub(spans.end, spans.first);
    Value count = arith::DivUIOp::create(
        b, b.add(pages, b.sub(spans.length, b.index(1))), spans.length);
    b.spread(size, [&](Value at) {
      Values state = {b.real(kNoScore), b.real(0), b.real(0)};
      b.loop(b.index(0), count, 1, state, [&](Value span) {
        Address own = locateSpan(b, op, row, head, span);
        Value score = b.getFloat(own + 4 * size),
              top = b.atLeast(state[0], score);
        Value old = b.exp(b.minus(state[0], top), -86);
        Value factor = b.exp(b.minus(score, top), -86);
        auto join = [&](Value total, Address more) {
          Value x = b.times(b.getFloat(more), factor);
          return b.fma(total, old, x);
        };
        state = {top, join(state[1], own + 4 * (size + 1)),
                 join(state[2], b.advance(own, at, 4))};
      });
      b.write(b.over(state[2], b.atLeast(state[1], b.real(1))), op, row,
              b.add(b.mul(head, size), at));
    });
  });
}
