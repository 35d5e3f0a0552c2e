//===- ScheduleForward.cpp - Build the forward pass's entries -------------===//

#include "qfuse/Dialect/Transforms/PartScheduler.h"
#include "qfuse/Dialect/Transforms/Passes.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace qfuse {
#define GEN_PASS_DEF_SCHEDULEFORWARDPASS
#include "qfuse/Dialect/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// What the scheduler takes for granted, and IR from a file may lack.
static LogicalResult checkReady(Operation *op, SymbolTable &symbols) {
  if (auto weight = dyn_cast<WeightOp>(op))
    if (!symbols.lookup<KernelOp>(symbols.lookup<ParamOp>(weight.getParam())
                                      .getKernel()
                                      .value_or("")))
      return op->emitOpError("has no kernel; run --qfuse-layout");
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
  part.walk([&](AttentionOp op) { bytes += cacheBytesOf(op); });
  part.walk([&](func::CallOp op) {
    bytes +=
        countCacheBytes(symbols.lookup<func::FuncOp>(op.getCallee()), symbols);
  });
  return bytes;
}

static LogicalResult schedule(ModuleOp module, ForwardOp forward) {
  std::optional<Target> target = Target::of(module);
  SymbolTable symbols(module);
  SmallVector<func::FuncOp> parts = getParts(module);
  auto root = symbols.lookup<func::FuncOp>(forward.getFunction().value_or(""));
  if (!target || !root || target->gpu)
    return forward.emitOpError("needs its function, and a CPU as the target");
  for (func::FuncOp part : parts)
    for (Operation &op : part.getOps())
      if (failed(checkReady(&op, symbols)))
        return failure();

  Builder builder(module);
  QFuseDialect &dialect = getDialect(module);
  int64_t cacheBytes = countCacheBytes(root, symbols);
  SmallVector<Attribute> entries;
  for (const InstructionSet &isa : target->variants) {
    std::optional<ScheduledPart> entry =
        PartScheduler(symbols, forward, isa, cacheBytes).run(root);
    if (!entry)
      return failure();
    dialect.getWorkspaceAttrHelper().setAttr(
        entry->function, builder.getI64IntegerAttr(entry->workspaceBytes));
    dialect.getScratchAttrHelper().setAttr(
        entry->function, builder.getI64IntegerAttr(entry->scratchBytes));
    entries.push_back(SymbolRefAttr::get(entry->function));
  }
  for (func::FuncOp part : parts)
    part.erase();
  forward.removeFunctionAttr();
  forward.setEntriesAttr(builder.getArrayAttr(entries));
  forward.setCacheBytes(cacheBytes);
  return success();
}

namespace {
struct ScheduleForward : qfuse::impl::ScheduleForwardPassBase<ScheduleForward> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ScheduleForward::runOnOperation() {
  ForwardOp forward = ForwardOp::of(getOperation());
  if (forward && !forward.getEntries() &&
      failed(schedule(getOperation(), forward)))
    signalPassFailure();
}
