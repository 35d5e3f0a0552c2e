//===- RecurrentJobs.cpp - A gated delta net on a GPU ---------------------===//

#include "qfuse/CodeGen/GPU/Sequence.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// Where a row reads and writes the state.
static std::pair<Address, Address> locateStates(ProgramBuilder &b, Value batch,
                                                Value state, Value row) {
  Address own = locateBatchRow(b, batch, row);
  auto locate = [&](size_t field) {
    return Address{
        b.add(b.getAddress(own + int64_t(field)), b.getAddressOf(state))};
  };
  return {locate(offsetof(runtime::Batch::Row, stateIn)),
          locate(offsetof(runtime::Batch::Row, stateOut))};
}

void qfuse::buildConvolve(ProgramBuilder &b) {
  auto op = b.getLast<ConvolveOp>();
  int64_t width = widthOf(op), taps = widthOf(op.getTaps());
  b.forTile(runtime::kChunkRows, b.threads, [&](Value, Value first) {
    Value column = b.add(first, b.thread);
    b.when(b.less(column, b.columns), [&] {
      Values weights;
      for (int64_t tap : llvm::seq(taps))
        weights.push_back(b.read(op.getTaps(), column, b.index(tap)));
      b.loop(b.index(0), b.rows, 1, [&](Value row) {
        auto [before, after] =
            locateStates(b, op.getBatch(), op.getState(), row);
        Values history;
        for (int64_t tap : llvm::seq(taps - 1))
          history.push_back(
              b.getFloat(b.advance(before, column, 4) + 4 * width * tap));
        history.push_back(b.read(op.getInput(), row, column));
        Value sum = b.real(0);
        for (auto [weight, x] : llvm::zip(weights, history))
          sum = b.fma(weight, x, sum);
        b.write(sum, op, row, column);
        for (int64_t tap : llvm::seq(taps - 1))
          b.put(history[tap + 1],
                b.advance(after, column, 4) + 4 * width * tap);
      });
    });
  });
}

// The state has a line for each element of a key. A lane takes one column, and
// the warps share the lines. S q after the update follows from S q, S k and
// k . q before it, so the warps meet just once for each token.
void qfuse::buildRecur(ProgramBuilder &b) {
  enum Sum : uint8_t { SK, SQ, KK, QQ, KQ, Count };
  auto op = b.getLast<DeltaRuleOp>();
  auto size = int64_t(op.getKeySize());
  int64_t width = widthOf(op), heads = widthOf(op.getRates()),
          count = countRecurrentColumns(op), warps = b.tile.warps;
  b.forTile(runtime::kChunkRows, count, [&](Value, Value first) {
    Value head = b.div(first, width / heads);
    Value firstKey =
        b.mul(b.div(head, heads * size / widthOf(op.getKeys())), size);
    Value column = b.add(first, b.rem(b.lane, count));
    Value hasColumn = b.less(b.lane, b.index(count));
    Address parts = b.takeShared(4 * Count * b.threads);
    b.loop(b.index(0), b.rows, 1, [&](Value row) {
      auto [before, after] = locateStates(b, op.getBatch(), op.getState(), row);
      auto forEachLine = [&](function_ref<void(int64_t, Value, Value)> body) {
        for (int64_t turn : llvm::seq(ceilDiv(size, warps))) {
          Value line = b.add(b.warp, b.index(turn * warps));
          body(turn, b.min(line, b.index(size - 1)),
               b.less(line, b.index(size)));
        }
      };
      auto locate = [&](Address state, Value line) {
        return b.advance(b.advance(state, line, 4 * width), column, 4);
      };
      Values sums(Count, b.real(0)), states, keys;
      forEachLine([&, before = before](int64_t, Value line, Value isLine) {
        auto read = [&](Value matrix) {
          return b.select(isLine, b.read(matrix, row, b.add(firstKey, line)),
                          b.real(0));
        };
        Value s = states.emplace_back(b.getFloat(locate(before, line)));
        Value k = keys.emplace_back(read(op.getKeys())),
              q = read(op.getQueries());
        for (auto [sum, x, y] :
             llvm::zip(sums, Values{s, s, k, q, k}, Values{k, q, k, q, q}))
          sum = b.fma(x, y, sum);
      });
      for (auto [which, sum] : llvm::enumerate(sums))
        b.put(sum,
              b.advance(parts, b.thread, 4) + 4 * int64_t(which) * b.threads);
      b.barrier();
      for (auto [which, sum] : llvm::enumerate(sums)) {
        sum = b.real(0);
        for (int64_t warp : llvm::seq(warps))
          sum = b.plus(sum, b.getFloat(b.advance(parts, b.lane, 4) +
                                       4 * (int64_t(which) * b.threads +
                                            warp * kWarpLanes)));
      }

      auto invertLength = [&](Value squares) {
        return b.invertRoot(b.plus(squares, b.real(DeltaRuleOp::kEpsilon)));
      };
      Value keyFactor = invertLength(sums[KK]);
      Value decay = b.read(op.getDecays(), row, head);
      Value recalled = b.times(sums[SK], b.times(decay, keyFactor));
      Value error = b.minus(b.read(op.getValues(), row, column), recalled);
      Value change =
          b.times(error, b.times(b.read(op.getRates(), row, head), keyFactor));
      forEachLine([&, after = after](int64_t turn, Value line, Value isLine) {
        Value s = b.fma(change, keys[turn], b.times(states[turn], decay));
        b.when(b.both(isLine, hasColumn),
               [&] { b.put(s, locate(after, line)); });
      });
      Value result = b.fma(change, sums[KQ], b.times(decay, sums[SQ]));
      result = b.times(result, b.times(invertLength(sums[QQ]),
                                       b.real(1 / std::sqrt(double(size)))));
      b.spread(count, [&](Value) { b.write(result, op, row, column); });
      b.barrier();
    });
  });
}
