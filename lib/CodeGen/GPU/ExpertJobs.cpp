//===- ExpertJobs.cpp - The jobs of a grouped matmul ----------------------===//
//
// A "choice" is one row with one of its experts. The host never learns them, so
// it launches for the worst case, and a workgroup that finds no rows ends at
// once.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/GPU/Product.h"
#include "qfuse/CodeGen/GPU/ProgramBuilder.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

namespace {
struct ExpertBuilder {
  explicit ExpertBuilder(ProgramBuilder &b)
      : b(b), op(b.getLast<GroupedMatmulOp>()), work(op),
        memory(b.getOwnMemory(op)) {}

  Value getExpert(Value row, Value piece) {
    return b.toIndex(b.read(op.getExperts(), row, piece));
  }
  /// Its count, and then its choices.
  Address locateList(Value expert) {
    return b.advance({memory}, expert, ExpertWork::kListBytes);
  }
  Address locateSlot(Value choice) {
    return b.jump(memory, choice, work.slotBytes) + work.getSlotsOffset();
  }
  Value readInput(Value choice, Value k);
  /// Builds `body` for each stack, and runs it for the expert's.
  void withWeights(Value expert,
                   function_ref<void(const GpuPlan &, Value weights)> body);

  ProgramBuilder &b;
  GroupedMatmulOp op;
  ExpertWork work;
  Value memory;
};
} // namespace

Value ExpertBuilder::readInput(Value choice, Value k) {
  if (widthOf(op.getInput()) != work.k)
    k = b.add(k, b.mul(b.rem(choice, work.chosen), work.k));
  return b.read(op.getInput(), b.div(choice, work.chosen), k);
}

void ExpertBuilder::withWeights(
    Value expert, function_ref<void(const GpuPlan &, Value)> body) {
  for (auto [position, stack] : llvm::enumerate(op.getStacks())) {
    ArrayRef<int32_t> numbers = op.getNumbersOf(position);
    Value member = b.index(-1);
    for (size_t first = 0, end = 1; first < numbers.size(); first = end++) {
      while (end < numbers.size() && numbers[end] == numbers[end - 1] + 1)
        ++end;
      Value isInRun = b.both(b.atMost(b.index(numbers[first]), expert),
                             b.atMost(expert, b.index(numbers[end - 1])));
      member = b.select(isInRun,
                        b.add(expert, b.index(int64_t(first) - numbers[first])),
                        member);
    }
    KernelOp kernel = b.kernels.find(stack);
    GpuPlan plan(getLayout(kernel.getType()), kernel.getActivations(), b.tile);
    b.when(b.atMost(b.index(0), member), [&, stack = stack] {
      body(plan,
           b.jump(b.getAddressOf(stack), member, plan.layout.bytes(work.n))
               .buffer);
    });
  }
}

// A row's place in the list is the number of earlier rows that chose the
// expert, so the order never varies.
void qfuse::buildSort(ProgramBuilder &b) {
  ExpertBuilder experts(b);
  int64_t chosen = experts.work.chosen;
  b.forTile(runtime::kChunkRows, 1, [&](Value, Value expert) {
    Address choices = b.takeShared(4 * runtime::kChunkRows);
    b.spread(b.rows, [&](Value row) {
      Values found = {b.index(-1)};
      b.loop(b.index(0), b.index(chosen), 1, found, [&](Value piece) {
        found[0] = b.select(b.equal(experts.getExpert(row, piece), expert),
                            b.add(b.mul(row, chosen), piece), found[0]);
      });
      b.put(b.toWord(found[0]), b.advance(choices, row, 4));
    });
    b.barrier();
    auto getChoice = [&](Value row) {
      return b.get(b.getI32Type(), b.advance(choices, row, 4));
    };
    auto countBefore = [&](Value end) {
      Values count = {b.index(0)};
      b.loop(b.index(0), end, 1, count, [&](Value row) {
        Value isOurs = b.atMost(b.word(0), getChoice(row));
        count[0] = b.add(count[0], b.select(isOurs, b.index(1), b.index(0)));
      });
      return count[0];
    };
    Address list = experts.locateList(expert);
    b.spread(b.rows, [&](Value row) {
      Value choice = getChoice(row);
      b.when(b.atMost(b.word(0), choice),
             [&] { b.put(choice, b.advance(list + 4, countBefore(row), 4)); });
    });
    b.spread(1, [&](Value) { b.put(b.toWord(countBefore(b.rows)), list); });
  });
}

void qfuse::buildGather(ProgramBuilder &b) {
  ExpertBuilder experts(b);
  const ExpertWork &work = experts.work;
  b.forTile(1, 1, [&](Value row, Value column) {
    Value piece = b.div(column, work.preparers);
    Value choice = b.add(b.mul(row, work.chosen), piece);
    experts.withWeights(
        experts.getExpert(row, piece), [&](const GpuPlan &plan, Value weights) {
          prepareRow(
              b, plan.layout, plan.input, weights,
              [&](Value k) { return experts.readInput(choice, k); },
              experts.locateSlot(choice), b.rem(column, work.preparers));
        });
  });
}

void qfuse::buildExperts(ProgramBuilder &b) {
  ExpertBuilder experts(b);
  const ExpertWork &work = experts.work;
  bool isSorted = b.program.getJob() == Job::Experts;
  int64_t padded = roundUp(work.n, kMaxTileChannels);
  int64_t channels =
      b.tile.strips * (b.tile.stages ? b.tile.warps : 1) * kMmaChannels;
  b.forTile(
      isSorted ? b.tile.rows : 1, channels, [&](Value first, Value column) {
        Value number = b.div(column, padded), channel = b.rem(column, padded);
        Value expert = isSorted ? number : experts.getExpert(first, number);
        Address list = experts.locateList(expert);
        Value rows = isSorted
                         ? b.min(b.sub(b.getIndex(b.getI32Type(), list), first),
                                 b.index(b.tile.rows))
                         : b.index(1);
        auto getChoice = [&](Value row) {
          return isSorted
                     ? b.getIndex(b.getI32Type(),
                                  b.advance(list + 4, b.add(first, row), 4))
                     : b.add(b.mul(first, work.chosen), number);
        };
        auto locate = [&](Value row) {
          return experts.locateSlot(getChoice(row));
        };
        auto read = [&](Value row, Value k) {
          return experts.readInput(getChoice(row), k);
        };
        auto finish = [&](Value row, Value own, Value total) {
          Value choice = getChoice(row);
          own = b.add(own, b.mul(b.rem(choice, work.chosen), work.n));
          b.write(total, experts.op, b.div(choice, work.chosen), own);
        };
        b.when(
            b.both(b.less(b.index(0), rows), b.less(channel, b.index(work.n))),
            [&] {
              experts.withWeights(
                  expert, [&](const GpuPlan &plan, Value weights) {
                    Product product{b,       plan, weights, b.index(work.n),
                                    channel, rows, locate,  read};
                    if (!work.gathers())
                      product.locateInput = nullptr;
                    buildProduct(product, finish);
                  });
            });
      });
}
