//===- FindPrologues.cpp - Dispatches that one row can do without ---------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/GpuWork.h"
#include "qfuse/Transforms/Schedule/Kernels.h"
#include "qfuse/Transforms/Schedule/Schedulable.h"

namespace qfuse {
#define GEN_PASS_DEF_FINDPROLOGUESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Each workgroup computes an element anew, from at most so many loads.
static constexpr int64_t kMaxPrologueLoads = 16;

/// Whether every workgroup can afford to do the dispatch's work for itself.
static bool isCheap(DispatchOp dispatch) {
  llvm::DenseMap<Operation *, int64_t> loads;
  int64_t sharedBytes = 0;
  for (Operation *op : dispatch.getOps<Dispatchable>()) {
    auto formula = dyn_cast<linalg::GenericOp>(op);
    auto pack = dyn_cast<PackActivationsOp>(op);
    if (formula ? op->getNumResults() != 1
                : !isa<WriteCacheOp>(op) && (!pack || pack.getWeight()))
      return false;
    int64_t count = 0;
    for (Value input :
         formula ? getInputs(op) : SmallVector<Value>(op->getOperands())) {
      Operation *maker = findOwner(input).getDefiningOp();
      if (!isa<TensorType>(input.getType()) ||
          isa_and_present<tensor::EmptyOp, linalg::FillOp>(maker))
        continue;
      count += loads.lookup_or(maker, 1) *
               std::max<int64_t>(1, llvm::count(op->getOperands(), input));
    }
    bool isSum =
        formula && !formula.getIndexingMapsArray().back().isPermutation();
    if (count > kMaxPrologueLoads * (isa<WriteCacheOp>(op) ? 2 : 1))
      return false;
    loads[op] = isSum ? 1 : count;
    if (!isSum)
      continue;
    Value sums = op->getResult(0);
    if (!cast<ShapedType>(sums.getType()).getElementType().isF32())
      return false;
    sharedBytes += roundUp(4 * RowShape::of(sums)->width, kPieceBytes);
  }
  return sharedBytes <= kPrologueBytes;
}

static bool canJoinNext(DispatchOp first, DispatchOp next) {
  Operation *worker = *next.getOps<Dispatchable>().begin();
  std::optional<RowCount> rows = RowCount::ofWork(worker);
  if (first.getSplit() != Split::Rows || !rows->origin ||
      rows != RowCount::ofWork(*first.getOps<Dispatchable>().begin()) ||
      !isCheap(first))
    return false;
  for (Value result : first.getResults())
    for (Operation *reader : findReaders(result))
      if (!next->isAncestor(reader))
        return false;
  // A workgroup of attention writes the keys that it alone then reads.
  auto writes = llvm::to_vector(first.getOps<WriteCacheOp>());
  if (auto attention = dyn_cast<AttentionOp>(worker)) {
    AttentionWork work(attention);
    return work.hasSpans && work.queries == work.group && writes.size() == 1 &&
           findOwner(attention.getCache()) == writes.front();
  }
  return isa<MatmulOp>(worker) && writes.empty();
}

namespace {
struct FindPrologues : qfuse::impl::FindProloguesPassBase<FindPrologues> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void FindPrologues::runOnOperation() {
  ModuleOp module = getOperation();
  if (!Target::isGpu(module))
    return;
  if (failed(checkSchedulable(module)))
    return signalPassFailure();
  for (func::FuncOp function : getForwardFunctions(module)) {
    DispatchOp earlier;
    for (Operation &op : function.getOps()) {
      if (!isa<DispatchOp, func::CallOp>(op))
        continue;
      auto dispatch = dyn_cast<DispatchOp>(op);
      if (earlier && dispatch && canJoinNext(earlier, dispatch))
        getDialect(module).getPrologueAttrHelper().setAttr(
            earlier, UnitAttr::get(&getContext()));
      earlier = dispatch;
    }
  }
}
