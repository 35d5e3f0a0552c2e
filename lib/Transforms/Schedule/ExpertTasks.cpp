//===- ExpertTasks.cpp - The loops of a grouped matmul --------------------===//
//
// A "choice" is one row with one of its experts. Three loops follow each other:
//
//     sort       gives each choice a slot, so that an expert's are adjacent,
//                and checks the chosen experts' weights
//     gather     packs each choice's input into its slot
//     multiply   takes one panel of one chosen expert, with the usual kernel
//                and the tile for that many rows, and scatters the products
//
// The code depends on the number of stacks, and not on that of the experts.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Transforms/Schedule/TaskBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "qfuse/ABI/Abi.h"

using namespace mlir;
using namespace qfuse;

namespace {
class Grouping {
public:
  Grouping(TaskBuilder &b, GroupedMatmulOp op);

  void sort();
  void gather();
  void multiply();

private:
  struct Stack {
    KernelOp kernel;
    Value weights;
    int64_t memberBytes;
  };

  Value buildDirectory();
  /// Builds `body` for each stack, and runs it for the expert's.
  void withWeights(Value expert,
                   function_ref<void(KernelOp, Value weights)> body);
  Value getExpert(Value choice);
  Value viewPacked(Value expert);

  TaskBuilder &b;
  GroupedMatmulOp op;
  ExpertMemory memory;
  int64_t experts, chosen, n, k;
  SmallVector<Stack> stacks;
  /// For each expert, its stack * `experts` + its member. Null for one stack.
  Value directory;
  int64_t stagingBytes = 0;
  Value choices, packed;
  /// Vectors of i32: by expert; by choice, from its expert's first; by slot;
  /// and how many experts were chosen, and then which.
  Value counts, firstSlots, slotOf, choiceOf, active;
};
} // namespace

Grouping::Grouping(TaskBuilder &b, GroupedMatmulOp op)
    : b(b), op(op), memory(op, b.kernels), experts(op.countExperts()),
      chosen(widthOf(op.getExperts())), n(widthOf(op) / chosen),
      k(widthOf(op.getStacks().front())) {
  for (Value stack : op.getStacks()) {
    KernelOp kernel = b.kernels.find(stack);
    stacks.push_back(
        {kernel, b.locate(stack).bytes, getLayout(stack.getType()).bytes(n)});
    stagingBytes =
        std::max(stagingBytes, getStagingBytes(kernel, *b.kernels.isa));
  }
  if (stacks.size() > 1)
    directory = buildDirectory();
  choices = b.mul(b.countRows(*RowCount::ofWork(op)), chosen);

  std::array<Value *, ExpertMemory::kVectors> vectors = {
      &counts, &firstSlots, &slotOf, &choiceOf, &active};
  Value bytes = b.locatePlanned(op, 1);
  int64_t end = 0;
  for (Value *vector : vectors)
    *vector =
        b.view(bytes, b.index(std::exchange(end, end + memory.vectorBytes)),
               memory.vectorBytes / 4, b.getI32Type());
  packed = b.viewBytes(bytes, b.index(end));
}

Value Grouping::buildDirectory() {
  std::vector<int32_t> entries(experts);
  for (size_t stack : llvm::seq(stacks.size()))
    for (auto [member, number] : llvm::enumerate(op.getNumbersOf(stack)))
      entries[number] = int32_t(stack * experts + member);
  return b.view(b.viewConstant(b.getI32TensorAttr(entries)), b.index(0),
                experts, b.getI32Type());
}

void Grouping::withWeights(Value expert,
                           function_ref<void(KernelOp, Value)> body) {
  Value entry = directory ? b.loadIndex(directory, expert) : expert;
  auto starts =
      llvm::map_to_vector(llvm::seq(std::ssize(stacks)),
                          [&](int64_t stack) { return stack * experts; });
  b.switchOn(entry, starts, [&](size_t index, Value member) {
    const Stack &stack = stacks[index];
    body(stack.kernel,
         b.viewBytes(stack.weights, b.mul(member, stack.memberBytes)));
  });
}

Value Grouping::getExpert(Value choice) {
  Value row = b.viewRow(op.getExperts(), b.div(choice, chosen));
  return b.loadIndex(row, b.rem(choice, chosen));
}

Value Grouping::viewPacked(Value expert) {
  return b.viewBytes(packed,
                     b.mul(b.loadIndex(firstSlots, expert), memory.slotBytes));
}

// A loop of one task, because cancelling skips loops: what is outside of them
// must not follow indices that were never written.
void Grouping::sort() {
  Value zero = b.index(0), one = b.index(1), all = b.index(experts);
  b.parallelLoop(one, [&](Value) {
    b.loop(zero, all, 1,
           [&](Value expert) { b.storeIndex(zero, counts, expert); });
    b.loop(zero, choices, 1, [&](Value choice) {
      Value expert = getExpert(choice), earlier = b.loadIndex(counts, expert);
      b.storeIndex(earlier, slotOf, choice);
      b.storeIndex(b.add(earlier, one), counts, expert);
    });
    IndexBuilder::Values totals = {zero, zero};
    b.loop(zero, all, 1, totals, [&](Value expert) {
      Value &slots = totals[0], &found = totals[1];
      Value count = b.loadIndex(counts, expert);
      b.storeIndex(slots, firstSlots, expert);
      b.storeIndex(expert, active, b.add(found, one));
      slots = b.add(slots,
                    b.mul(b.ceilDiv(count, memory.slotUnit), memory.slotUnit));
      found = b.add(found, b.min(count, one));
      b.when(b.less(zero, count), [&] {
        withWeights(expert, [&](KernelOp, Value weights) {
          CheckWeightsOp::create(b, b.pool, weights);
        });
      });
    });
    b.storeIndex(totals[1], active, zero);
  });
}

void Grouping::gather() {
  Place input = b.locate(op.getInput());
  int64_t pieceBytes = widthOf(op.getInput()) == k ? 0 : 4 * k;
  forEachRow(b, choices, [&](Value choice) {
    Value expert = getExpert(choice), slot = b.loadIndex(slotOf, choice);
    b.storeIndex(choice, choiceOf,
                 b.add(b.loadIndex(firstSlots, expert), slot));
    Value start = b.mul(b.div(choice, chosen), input.stride);
    start = b.add(start, b.mul(b.rem(choice, chosen), pieceBytes));
    Value row = b.view(input.bytes, start, {ShapedType::kDynamic, k},
                       b.getF32Type(), b.index(1));
    Value into = viewPacked(expert);
    withWeights(expert, [&](KernelOp kernel, Value weights) {
      packRow(b, kernel, weights, row, b.index(0), into, slot);
    });
  });
}

// A panel's products go to the thread's scratch memory, after any staging, as
// if the panel were all of the layer.
void Grouping::multiply() {
  constexpr int64_t kAny = ShapedType::kDynamic, kRowBytes = 4 * kPanelChannels;
  b.needScratch(stagingBytes + runtime::kChunkRows * kRowBytes);
  Place output = b.locate(op);
  int64_t panels = ceilDiv(n, kPanelChannels);
  Value zero = b.index(0);
  Value count = b.mul(b.loadIndex(active, zero), panels);
  auto loop = b.parallelLoop(count, [&](Value task) {
    Value expert = b.loadIndex(active, b.add(b.div(task, panels), b.index(1)));
    Value rows = b.loadIndex(counts, expert), inputs = viewPacked(expert);
    Value first = b.mul(b.rem(task, panels), kPanelChannels);
    Value channels = b.min(b.sub(b.index(n), first), b.index(kPanelChannels));
    Value products = b.viewBytes(ScratchOp::create(b, b.getBytesType()),
                                 b.index(stagingBytes));
    Value into = b.view(products, zero, {kAny, kAny}, b.getF32Type(),
                        {rows, b.index(kPanelChannels)});
    withWeights(expert, [&](KernelOp kernel, Value weights) {
      WeightLayout layout = getLayout(kernel.getType());
      weights = b.viewBytes(
          weights, b.mul(b.div(first, layout.strip), layout.stripBytes()));
      runStrips(b, kernel, *b.kernels.isa,
                {weights, zero, b.ceilDiv(channels, layout.strip), inputs, rows,
                 into, zero});
    });

    Value firstSlot = b.loadIndex(firstSlots, expert);
    b.loop(zero, rows, 1, [&](Value row) {
      Value choice = b.loadIndex(choiceOf, b.add(firstSlot, row));
      Value start = b.mul(b.div(choice, chosen), output.stride);
      start = b.add(start, b.mul(b.rem(choice, chosen), 4 * n));
      auto viewRun = [&](Value bytes, Value offset) {
        return b.view(bytes, offset, kAny, b.getF32Type(), channels);
      };
      memref::CopyOp::create(
          b, viewRun(products, b.mul(row, kRowBytes)),
          viewRun(output.bytes, b.add(start, b.mul(first, 4))));
    });
  });
  getDialect(loop).getStretchesAttrHelper().setAttr(
      loop, b.getDenseI64ArrayAttr(panels));
}

void qfuse::buildLoops(TaskBuilder &b, GroupedMatmulOp op) {
  Grouping grouping(b, op);
  grouping.sort();
  grouping.gather();
  grouping.multiply();
}
