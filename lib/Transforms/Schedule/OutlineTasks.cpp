//===- OutlineTasks.cpp - From scf.forall to tasks ------------------------===//

#include "qfuse/Transforms/IndexBuilder.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace qfuse {
#define GEN_PASS_DEF_OUTLINETASKSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static func::FuncOp buildTask(scf::ForallOp loop, func::FuncOp parent,
                              ArrayRef<Value> used,
                              SmallVectorImpl<Value> &captures) {
  IndexBuilder b(loop.getLoc(), loop.getContext());
  Type index = b.getIndexType();
  auto task = func::FuncOp::create(
      b, (parent.getName() + ".task").str(),
      b.getFunctionType({index, index, b.getBytesType()}, {}));
  task.setPrivate();
  auto isa = getDialect(parent).getIsaAttrHelper();
  if (isa.isAttrPresent(parent))
    isa.setAttr(task, isa.getAttr(parent));
  Block *body = task.addEntryBlock();
  b.enter(body);

  IRMapping mapping;
  for (Value value : used) {
    if (auto constant = value.getDefiningOp<arith::ConstantOp>()) {
      b.clone(*constant, mapping);
      continue;
    }
    mapping.map(value, body->addArgument(value.getType(), value.getLoc()));
    captures.push_back(value);
  }
  task.setType(b.getFunctionType(body->getArgumentTypes(), {}));

  b.loop(body->getArgument(0), body->getArgument(1), 1, [&](Value iteration) {
    mapping.map(loop.getInductionVar(0), iteration);
    for (Operation &op : loop.getBody()->without_terminator())
      b.clone(op, mapping);
  });
  func::ReturnOp::create(b);
  task.walk([&](ScratchOp scratch) {
    scratch.replaceAllUsesWith(Value(body->getArgument(2)));
    scratch.erase();
  });
  return task;
}

static LogicalResult outline(scf::ForallOp loop, SymbolTable &symbols) {
  auto parent = loop->getParentOfType<func::FuncOp>();
  if (!parent || parent.getNumArguments() == 0 ||
      !isa<PoolType>(parent.getArgument(0).getType()))
    return loop.emitOpError("must be in a function that takes a pool first");
  if (loop.getRank() != 1 || !loop.isNormalized() || loop.getNumResults() != 0)
    return loop.emitOpError("must count from 0 by 1, with no results");

  llvm::SetVector<Value> used;
  getUsedValuesDefinedAbove(loop.getRegion(), used);
  SmallVector<Value> captures;
  func::FuncOp task = buildTask(loop, parent, used.getArrayRef(), captures);
  symbols.insert(task, parent->getIterator());

  OpBuilder builder(loop);
  ParallelOp::create(builder, loop.getLoc(), parent.getArgument(0),
                     task.getSymName(), loop.getUpperBound(builder).front(),
                     captures,
                     getDialect(loop).getStretchesAttrHelper().getAttr(loop));
  loop.erase();
  return success();
}

namespace {
struct OutlineTasks : qfuse::impl::OutlineTasksPassBase<OutlineTasks> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void OutlineTasks::runOnOperation() {
  SymbolTable symbols(getOperation());
  SmallVector<scf::ForallOp> loops;
  getOperation().walk([&](scf::ForallOp loop) { loops.push_back(loop); });
  for (scf::ForallOp loop : loops)
    if (failed(outline(loop, symbols)))
      return signalPassFailure();
}
