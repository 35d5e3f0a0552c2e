//===- ScheduleForward.cpp - Build the forward pass's entries -------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/PartScheduler.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace qfuse {
#define GEN_PASS_DEF_SCHEDULEFORWARDPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// What the scheduler takes for granted, and IR from a file may lack.
static LogicalResult checkReady(Operation *op, SymbolTable &symbols) {
  std::vector<ParamOp> params;
  if (auto weight = dyn_cast<WeightOp>(op))
    params = {symbols.lookup<ParamOp>(weight.getParam())};
  if (auto grouped = dyn_cast<GroupedMatmulOp>(op))
    params = grouped.getParams(symbols);
  for (ParamOp param : params)
    if (!symbols.lookup<KernelOp>(param.getKernel().value_or("")) ||
        !param.getOffset())
      return op->emitOpError("has no kernel or no offset; run --qfuse-layout");
  if (auto matmul = dyn_cast<MatmulOp>(op))
    if (!matmul.getInput().getDefiningOp<PackActivationsOp>() ||
        !matmul.getWeight().getDefiningOp<WeightOp>() || matmul.getBias())
      return op->emitOpError("is not laid out; run --qfuse-layout");
  if (isa<func::CallOp>(op) &&
      !SymbolTable::symbolKnownUseEmpty(op->getParentOp(), op->getParentOp()))
    return op->emitOpError("cannot be recursive");
  return success();
}

/// Of one block of tokens: each call has its own.
static int64_t countCacheBytes(func::FuncOp part, SymbolTable &symbols) {
  int64_t bytes = 0;
  part.walk(
      [&](AttentionOp op) { bytes += op.getVisible() ? cacheBytesOf(op) : 0; });
  part.walk([&](func::CallOp op) {
    bytes +=
        countCacheBytes(symbols.lookup<func::FuncOp>(op.getCallee()), symbols);
  });
  return bytes;
}

/// Replaces the function of a `qfuse.forward` or `qfuse.tower` by its entries.
/// Returns one of them, since all have the same cache and state.
template <typename Op>
static FailureOr<ScheduledPart> schedule(Op op, Root root, SymbolTable &symbols,
                                         const Target &target) {
  root.function = symbols.lookup<func::FuncOp>(op.getFunction().value_or(""));
  if (!root.function || target.gpu)
    return op.emitOpError("needs its function, and a CPU as the target");
  root.blockBytes = countCacheBytes(root.function, symbols);

  Builder builder(op);
  QFuseDialect &dialect = getDialect(op);
  SmallVector<Attribute> entries;
  std::optional<ScheduledPart> entry;
  for (const InstructionSet &isa : target.variants) {
    entry = PartScheduler(symbols, root, isa).run(root.function);
    if (!entry)
      return failure();
    dialect.getWorkspaceAttrHelper().setAttr(
        entry->function, builder.getI64IntegerAttr(entry->workspaceBytes));
    dialect.getScratchAttrHelper().setAttr(
        entry->function, builder.getI64IntegerAttr(entry->scratchBytes));
    entries.push_back(SymbolRefAttr::get(entry->function));
  }
  op.removeFunctionAttr();
  op.setEntriesAttr(builder.getArrayAttr(entries));
  return *entry;
}

static LogicalResult schedule(ModuleOp module) {
  std::optional<Target> target = Target::of(module);
  if (!target)
    return failure();
  SymbolTable symbols(module);
  SmallVector<func::FuncOp> parts = getParts(module);
  for (func::FuncOp part : parts)
    for (Operation &op : part.getOps())
      if (failed(checkReady(&op, symbols)))
        return failure();

  if (ForwardOp forward = ForwardOp::of(module)) {
    std::optional<ScheduledPart> entry =
        schedule(forward,
                 {.hasOutput = forward.getLogits(),
                  .states = std::ssize(forward.getHidden())},
                 symbols, *target);
    if (!entry)
      return failure();
    forward.setCacheBytes(entry->cacheBytes);
    forward.setStateBytes(entry->stateBytes);
  }
  if (TowerOp tower = TowerOp::of(module))
    if (failed(schedule(
            tower, {.isTower = true, .states = int64_t(tower.getDeepstack())},
            symbols, *target)))
      return failure();
  for (func::FuncOp part : parts)
    part.erase();
  return success();
}

namespace {
struct ScheduleForward : qfuse::impl::ScheduleForwardPassBase<ScheduleForward> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ScheduleForward::runOnOperation() {
  if (!getParts(getOperation()).empty() && failed(schedule(getOperation())))
    signalPassFailure();
}
