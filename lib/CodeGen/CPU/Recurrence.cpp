//===- Recurrence.cpp - The kernels of a gated delta net ------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

/// Registers of sums that hide the latency of their additions.
static constexpr int64_t kSumRegisters = 8;

// A vector of columns keeps its taps in registers, through all rows.
void qfuse::generate(FloatBuilder &b, ConvolveColumnsOp op) {
  auto taps = int64_t(op.getTaps());
  Value rows = memref::DimOp::create(b, op.getInput(), b.index(0));
  b.forEachVector(int64_t(op.getCount()), [&](Value at, int64_t count) {
    Value column = b.add(op.getFirst(), at);
    Value mixed = b.read(op.getWeights(), b.mul(column, taps), count * taps);
    Values weights;
    for (int64_t tap : llvm::seq(taps))
      weights.push_back(vector::ShuffleOp::create(
          b, mixed, mixed,
          llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) {
            return lane * taps + tap;
          })));

    b.loop(b.index(0), rows, 1, [&](Value row) {
      auto state = RowStateOp::create(b, op.getBatch(), row);
      auto locate = [&](Value bytes, int64_t tap) {
        return b.advance({bytes, op.getOffset()}, column, 4) +
               4 * int64_t(op.getWidth()) * tap;
      };
      Values history;
      for (int64_t tap : llvm::seq(taps - 1))
        history.push_back(
            b.load(b.floats(count), locate(state.getBefore(), tap)));
      history.push_back(b.read(op.getInput(), {row, column}, count));
      Value sum = b.splat(b.floats(count), 0);
      for (auto [weight, x] : llvm::zip(weights, history))
        sum = b.fma(weight, x, sum);
      b.write(sum, op.getInto(), {row, column});
      for (int64_t tap : llvm::seq(taps - 1))
        b.store(history[tap + 1], locate(state.getAfter(), tap));
    });
  });
}

// The state has a line for each element of a key, so nothing is summed across
// lanes. Each token takes two passes: one recalls S k, and the other updates S
// and reads S q. The lengths of k and q are applied to the passes' results.
void qfuse::generate(FloatBuilder &b, DeltaColumnsOp op) {
  auto count = int64_t(op.getCount()), size = int64_t(op.getKeySize());
  int64_t chains = std::gcd(
      size, std::clamp<int64_t>(kSumRegisters * b.isa.lanes / count, 1, 4));
  Value head = b.div(op.getFirst(), int64_t(op.getValueSize()));
  Value firstKey = b.mul(b.div(head, int64_t(op.getGroup())), size);
  Value start = b.add(op.getOffset(), b.mul(op.getFirst(), 4 * size));

  Value rows = memref::DimOp::create(b, op.getValues(), b.index(0));
  b.loop(b.index(0), rows, 1, [&](Value row) {
    auto state = RowStateOp::create(b, op.getBatch(), row);
    auto readScalar = [&](Value matrix, Value column) {
      return b.broadcast(
          memref::LoadOp::create(b, matrix, ValueRange{row, column}), count);
    };
    auto invertLength = [&](Value matrix) {
      Value squares = b.sumOver(size, [&](Value at, int64_t lanes) {
        Value x = b.read(matrix, {row, b.add(firstKey, at)}, lanes);
        return b.times(x, x);
      });
      return b.broadcast(
          b.invertRoot(b.plus(squares, b.like(squares, DeltaRuleOp::kEpsilon))),
          count);
    };
    // The sum over the lines of `update(line)` times an element of `matrix`.
    // `update` also gets the line's place in the next state.
    auto pass = [&](Value matrix,
                    function_ref<Value(Value, Address, Value)> update) {
      Values sums(chains, b.splat(b.floats(count), 0));
      b.loop(b.index(0), b.index(size), chains, sums, [&](Value first) {
        for (int64_t chain : llvm::seq(chains)) {
          auto locate = [&](Value bytes) {
            return b.advance({bytes, start}, first, 4 * count) +
                   4 * count * chain;
          };
          Value element = b.add(b.add(firstKey, first), b.index(chain));
          Value line =
              update(b.load(b.floats(count), locate(state.getBefore())),
                     locate(state.getAfter()), element);
          sums[chain] = b.fma(line, readScalar(matrix, element), sums[chain]);
        }
      });
      return std::accumulate(sums.begin() + 1, sums.end(), sums.front(),
                             [&](Value x, Value y) { return b.plus(x, y); });
    };

    Value keyFactor = invertLength(op.getKeys()),
          queryFactor = invertLength(op.getQueries());
    Value decay = readScalar(op.getDecays(), head),
          rate = readScalar(op.getRates(), head);
    Value recalled = pass(op.getKeys(), [&](Value line, Address next, Value) {
      for (int64_t byte = 0; byte < 4 * count; byte += kCacheLineBytes)
        b.prefetch(next + byte);
      return line;
    });
    recalled = b.times(recalled, b.times(decay, keyFactor));
    Value error =
        b.minus(b.read(op.getValues(), {row, op.getFirst()}, count), recalled);
    Value change = b.times(error, b.times(rate, keyFactor));
    Value result =
        pass(op.getQueries(), [&](Value line, Address address, Value element) {
          line = b.times(line, decay);
          line = b.fma(change, readScalar(op.getKeys(), element), line);
          b.store(line, address);
          return line;
        });
    queryFactor =
        b.times(queryFactor, b.like(result, 1 / std::sqrt(double(size))));
    b.write(b.times(result, queryFactor), op.getInto(), {row, op.getFirst()});
  });
}
