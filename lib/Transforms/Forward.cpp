//===- Forward.cpp - The functions of a forward pass ----------------------===//

#include "qfuse/Transforms/Forward.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace qfuse;

bool qfuse::isForwardFunction(func::FuncOp function) {
  if (!function.isPrivate() || function.isExternal())
    return false;
  // Generated code has an instruction set, and no results.
  return function.getNumResults() != 0 ||
         !getDialect(function).getIsaAttrHelper().isAttrPresent(function);
}

SmallVector<func::FuncOp> qfuse::getForwardFunctions(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                isForwardFunction);
}

bool qfuse::hasForward(ModuleOp module) {
  return !module.getOps<EntryOp>().empty();
}

bool qfuse::isStoredValue(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return isa<WeightOp, ReadOp>(value.getDefiningOp());
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function &&
         function.getArgAttr(argument.getArgNumber(),
                             QFuseDialect::StoredAttrHelper::getNameStr());
}

void qfuse::inlineCall(func::CallOp call, Block &body) {
  OpBuilder builder(call);
  IRMapping mapping;
  mapping.map(body.getArguments(), call.getOperands());
  for (Operation &op : body.without_terminator())
    builder.clone(op, mapping);
  for (auto [result, returned] :
       llvm::zip(call.getResults(), body.getTerminator()->getOperands()))
    result.replaceAllUsesWith(mapping.lookup(returned));
  call.erase();
}

// What is already scheduled stays, until LLVM finds that nothing calls it.
void qfuse::dropForward(ModuleOp module) {
  for (func::FuncOp function : getForwardFunctions(module))
    function.erase();
  for (Operation &op : llvm::make_early_inc_range(module.getOps()))
    if (isa<EntryOp, StateOp, ArrayOp, FactorsOp>(op))
      op.erase();
}
