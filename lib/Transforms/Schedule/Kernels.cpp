//===- Kernels.cpp - Which kernel serves a weight -------------------------===//

#include "qfuse/Transforms/Schedule/Kernels.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "qfuse/ABI/Abi.h"
#include "qfuse/Transforms/Forward.h"

using namespace mlir;
using namespace qfuse;

KernelTable::KernelTable(ModuleOp module, const InstructionSet *isa)
    : isa(isa) {
  for (KernelOp kernel : module.getOps<KernelOp>())
    kernels.try_emplace(kernel.getType(), kernel);
}

KernelOp KernelTable::find(Value weight) const {
  auto type = cast<RankedTensorType>(weight.getType());
  if (!isa_and_present<LayoutAttr>(type.getEncoding()))
    return nullptr;
  return kernels.lookup(
      getWeightType(type.getContext(), ShapedType::kDynamic, getLayout(type)));
}

LogicalResult KernelTable::check(Operation *function) const {
  WalkResult result = function->walk([&](Operation *op) -> WalkResult {
    SmallVector<Value> weights;
    if (auto matmul = dyn_cast<MatmulOp>(op))
      weights = {matmul.getWeight()};
    if (auto grouped = dyn_cast<GroupedMatmulOp>(op))
      weights = grouped.getStacks();
    if (auto embed = dyn_cast<EmbedOp>(op))
      if (RankedTensorType table = embed.getWeight().getType();
          table.getEncoding() || !table.getElementType().isF32())
        weights = {embed.getWeight()};
    for (Value weight : weights)
      if (!find(weight) || getLayout(weight.getType()).fragments != !isa)
        return op->emitOpError(
            "has no kernel for this target; run --qfuse-layout");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

SmallVector<KernelOp, 1> KernelTable::findPackings(PackActivationsOp op) const {
  SmallVector<KernelOp, 1> all, packings;
  for (Operation *reader : findReaders(op))
    if (auto matmul = dyn_cast<MatmulOp>(reader))
      all.push_back(find(matmul.getWeight()));
  // The order of a value's uses does not survive printing and parsing.
  llvm::sort(all,
             [](KernelOp a, KernelOp b) { return a.getName() < b.getName(); });
  for (KernelOp kernel : all) {
    if (llvm::none_of(packings, [&](KernelOp other) {
          return !isa || getPlan(other).packsLike(getPlan(kernel));
        }))
      packings.push_back(kernel);
  }
  return packings;
}

ExpertMemory::ExpertMemory(GroupedMatmulOp op, const KernelTable &kernels) {
  for (Value stack : op.getStacks()) {
    KernelPlan plan = kernels.getPlan(kernels.find(stack));
    slotUnit = std::max(slotUnit, plan.rowsPerStream());
    slotBytes = std::max(slotBytes, plan.packedRowBytes());
  }
  // An expert's last tile runs on into whatever follows, and stores none of it.
  int64_t experts = op.countExperts();
  slots = runtime::kChunkRows * widthOf(op.getExperts()) +
          experts * (slotUnit - 1) + kMaxTileRows;
  vectorBytes = roundUp(4 * std::max(slots, experts + 1), kCacheLineBytes);
}

SmallVector<Operation *> qfuse::findReaders(Value value) {
  llvm::SetVector<Operation *> readers;
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (isa<YieldOp>(user))
      readers.insert_range(
          findReaders(user->getParentOp()->getResult(use.getOperandNumber())));
    else if (auto formula = user->getParentOfType<linalg::GenericOp>())
      readers.insert(formula);
    else
      readers.insert(user);
  }
  return SmallVector<Operation *>(readers.takeVector());
}
