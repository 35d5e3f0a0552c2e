//===- Forward.cpp - The functions of a forward pass ----------------------===//

#include "qfuse/Transforms/Forward.h"

using namespace mlir;
using namespace qfuse;

bool qfuse::isPart(func::FuncOp function) {
  return getDialect(function).getPartAttrHelper().isAttrPresent(function);
}

SmallVector<func::FuncOp> qfuse::getParts(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(), isPart);
}

bool qfuse::hasForward(ModuleOp module) {
  return ForwardOp::of(module) || TowerOp::of(module);
}

// What is already scheduled stays, until LLVM finds that nothing calls it.
void qfuse::dropForward(ModuleOp module) {
  for (func::FuncOp part : getParts(module))
    part.erase();
  for (Operation &op : llvm::make_early_inc_range(module.getOps()))
    if (isa<ForwardOp, TowerOp, ArrayOp>(op))
      op.erase();
}
