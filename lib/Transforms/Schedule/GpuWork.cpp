//===- GpuWork.cpp - How a GPU's workgroups share an op -------------------===//

#include "qfuse/Transforms/Schedule/GpuWork.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;

PackedRow qfuse::getPackedRow(PackActivationsOp op) {
  return {widthOf(op.getInput()), op.getActivations(),
          op.getWeight() ? getScheme(op.getWeight().getType()).sides.rank : 0};
}

SmallVector<SmallVector<Operation *>>
qfuse::findChains(ArrayRef<Operation *> ops) {
  llvm::EquivalenceClasses<Operation *> links;
  for (Operation *op : ops) {
    links.insert(op);
    for (Value input : getInputs(op))
      if (Operation *maker = findOwner(input).getDefiningOp();
          llvm::is_contained(ops, maker))
        links.unionSets(maker, op);
  }
  llvm::MapVector<Operation *, SmallVector<Operation *>> chains;
  for (Operation *op : ops)
    chains[links.getLeaderValue(op)].push_back(op);
  return llvm::to_vector(chains.values());
}

/// A workgroup's queries take at most 8 KiB of shared memory.
static int64_t countMostQueries(int64_t size) {
  return std::min<int64_t>(16, 2048 / size);
}

AttentionWork::AttentionWork(AttentionOp op)
    : heads(op.getCache().getType().getHeads()),
      size(op.getCache().getType().getSize()),
      valueSize(op.getCache().getType().getValueSize()),
      group(op.countHeads() / heads),
      queries(std::min(group, countMostQueries(size))),
      hasSpans(op.getBatch()) {
  while (group % queries != 0)
    --queries;
}

WarpTile AttentionWork::getTile(bool isCut) const {
  // One row then has about twice as many workgroups as the largest GPUs have
  // multiprocessors.
  if (isCut)
    return {.rows = 1,
            .warps = 4,
            .spans =
                std::clamp<int64_t>(256 * queries / (heads * group), 2, 32)};
  return {.rows = countMostQueries(size) / queries, .warps = 4};
}

int64_t AttentionWork::getBytes() const {
  return hasSpans ? kMaxCutRows * heads * group * getTile(true).spans *
                        getSpanBytes()
                  : 0;
}

ExpertWork::ExpertWork(GroupedMatmulOp op)
    : experts(op.countExperts()), chosen(widthOf(op.getExperts())),
      n(widthOf(op) / chosen), k(widthOf(op.getStacks().front())) {
  for (Value stack : op.getStacks()) {
    Sides sides = getScheme(stack.getType()).sides;
    if (!sides.preparesInput())
      continue;
    preparers = std::max(preparers, countPreparers(sides));
    slotBytes =
        std::max(slotBytes, PackedRow(k, Activations::F32, sides.rank).bytes);
  }
}

int64_t qfuse::countRecurrentColumns(DeltaRuleOp op) {
  return std::gcd(widthOf(op) / widthOf(op.getRates()), kWarpLanes);
}
