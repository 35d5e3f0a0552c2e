//===- PartExperts.cpp - The loops of a grouped matmul --------------------===//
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

#include "qfuse/Transforms/Schedule/PartScheduler.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "qfuse/ABI/Abi.h"

using namespace mlir;
using namespace qfuse;

class PartScheduler::Grouping {
public:
  Grouping(PartScheduler &part, GroupedMatmulOp op);

  void sort();
  void gather();
  void multiply();

private:
  struct Stack {
    KernelOp kernel;
    Value weights;
    int64_t memberBytes;
  };

  Value buildDirectory(ArrayRef<ParamOp> params);
  /// Builds `body` for each stack, and runs it for the expert's.
  void withWeights(Value expert,
                   function_ref<void(KernelOp, Value weights)> body);
  Value getExpert(Value choice);
  Value viewPacked(Value expert);

  PartScheduler &part;
  IndexBuilder &b;
  GroupedMatmulOp op;
  int64_t experts, chosen, n, k;
  SmallVector<Stack> stacks;
  /// For each expert, its stack * `experts` + its member. Null for one stack.
  Value directory;
  /// An expert's first slot is a multiple of `slotUnit`.
  int64_t slotUnit = 1, slotBytes = 0, stagingBytes = 0;
  Value choices, packed;
  /// Vectors of i32: by expert; by choice, from its expert's first; by slot;
  /// and how many experts were chosen, and then which.
  Value counts, firstSlots, slotOf, choiceOf, active;
};

PartScheduler::Grouping::Grouping(PartScheduler &part, GroupedMatmulOp op)
    : part(part), b(part.b), op(op), experts(op.countExperts()),
      chosen(widthOf(op.getExperts())) {
  std::vector<ParamOp> params = op.getParams(part.symbols);
  n = params.front().getType().getDimSize(0);
  k = params.front().getType().getDimSize(1);
  for (ParamOp param : params) {
    KernelOp kernel = part.getKernel(param);
    KernelPlan plan = part.getPlan(kernel);
    stacks.push_back(
        {kernel,
         b.viewBytes(part.weights,
                     part.passOffset(param.getOffsetAttr().getInt())),
         plan.layout.bytes(n)});
    slotUnit = std::max(slotUnit, plan.rowsPerStream());
    slotBytes = std::max(slotBytes, plan.packedRowBytes());
    stagingBytes = std::max(stagingBytes, getStagingBytes(kernel, part.isa));
  }
  if (params.size() > 1)
    directory = buildDirectory(params);
  choices = b.mul(part.places[op].rows, chosen);

  // An expert's last tile runs on into whatever follows, and stores none of it.
  int64_t slots =
      runtime::kChunkRows * chosen + experts * (slotUnit - 1) + kMaxTileRows;
  int64_t vectorBytes =
      roundUp(4 * std::max(slots, experts + 1), kCacheLineBytes);
  std::array vectors = {&counts, &firstSlots, &slotOf, &choiceOf, &active};
  int64_t end = 0;
  Value memory = part.borrowWorkspace(std::ssize(vectors) * vectorBytes +
                                      slots * slotBytes);
  for (Value *vector : vectors)
    *vector = b.view(memory, b.index(std::exchange(end, end + vectorBytes)),
                     vectorBytes / 4, b.getI32Type());
  packed = b.viewBytes(memory, b.index(end));
}

Value PartScheduler::Grouping::buildDirectory(ArrayRef<ParamOp> params) {
  std::vector<int32_t> entries(experts);
  for (auto [stack, param] : llvm::enumerate(params)) {
    NameTemplate names = ParamOp(param).getNames();
    for (auto [member, number] : llvm::enumerate(names.numbers))
      entries[number] = int32_t(stack * experts + member);
  }
  // Equal ones are one, so that their blocks' functions are equal too.
  auto type = MemRefType::get(experts, b.getI32Type());
  Attribute contents = b.getI32TensorAttr(entries);
  auto module = cast<ModuleOp>(part.symbols.getOp());
  for (auto global : module.getOps<memref::GlobalOp>())
    if (global.getInitialValueAttr() == contents)
      return memref::GetGlobalOp::create(b, type, global.getSymName());
  OpBuilder detached(b.getContext());
  auto global =
      memref::GlobalOp::create(detached, b.getLoc(), "experts",
                               b.getStringAttr("private"), type, contents,
                               /*constant=*/true, /*alignment=*/nullptr);
  return memref::GetGlobalOp::create(b, type, part.symbols.insert(global));
}

void PartScheduler::Grouping::withWeights(
    Value expert, function_ref<void(KernelOp, Value)> body) {
  Value entry = directory ? b.loadIndex(directory, expert) : expert;
  auto starts =
      llvm::map_to_vector(llvm::seq(std::ssize(stacks)),
                          [&](int64_t stack) { return stack * experts; });
  b.dispatch(entry, starts, [&](size_t index, Value member) {
    const Stack &stack = stacks[index];
    body(stack.kernel,
         b.viewBytes(stack.weights, b.mul(member, stack.memberBytes)));
  });
}

Value PartScheduler::Grouping::getExpert(Value choice) {
  Value row = part.viewOperand(op.getExperts(), b.div(choice, chosen));
  return b.loadIndex(row, b.rem(choice, chosen));
}

Value PartScheduler::Grouping::viewPacked(Value expert) {
  return b.viewBytes(packed, b.mul(b.loadIndex(firstSlots, expert), slotBytes));
}

// A loop of one task, because cancelling skips loops: what is outside of them
// must not follow indices that were never written.
void PartScheduler::Grouping::sort() {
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
      slots = b.add(slots, b.mul(b.ceilDiv(count, slotUnit), slotUnit));
      found = b.add(found, b.min(count, one));
      b.when(b.less(zero, count), [&] {
        withWeights(expert, [&](KernelOp, Value weights) {
          CheckWeightsOp::create(b, part.pool, weights);
        });
      });
    });
    b.storeIndex(totals[1], active, zero);
  });
}

void PartScheduler::Grouping::gather() {
  Place input = part.places[op.getInput()];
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
void PartScheduler::Grouping::multiply() {
  constexpr int64_t kAny = ShapedType::kDynamic, kRowBytes = 4 * kPanelChannels;
  part.needScratch(stagingBytes + runtime::kChunkRows * kRowBytes);
  Place output = part.places[op];
  int64_t panels = ceilDiv(n, kPanelChannels);
  Value zero = b.index(0);
  b.parallelLoop(b.mul(b.loadIndex(active, zero), panels), [&](Value task) {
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
      runStrips(b, kernel, part.isa,
                {weights, zero, b.ceilDiv(channels, layout.strip), inputs, rows,
                 into, zero});
    });

    Value firstSlot = b.loadIndex(firstSlots, expert);
    b.loop(zero, rows, 1, [&](Value row) {
      Value choice = b.loadIndex(choiceOf, b.add(firstSlot, row));
      Value start = b.mul(b.div(choice, chosen), output.stride);
      start = b.add(start, b.mul(b.rem(choice, chosen), 4 * n));
      Value from =
          part.viewRun(products, b.mul(row, kRowBytes), zero, channels);
      ActivateOp::create(b, Type(), Combiner::Multiply, from,
                         part.viewRun(output.bytes, start, first, channels));
    });
  });
}

void PartScheduler::runAlone(GroupedMatmulOp op) {
  Grouping grouping(*this, op);
  grouping.sort();
  grouping.gather();
  grouping.multiply();
}
