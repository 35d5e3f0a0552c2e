//===- DispatchOps.cpp - Verifiers of dispatches and their tasks ----------===//

#include "qfuse/Dialect/Formula.h"

#include "qfuse/ABI/Abi.h"

using namespace mlir;
using namespace qfuse;

LogicalResult DispatchOp::verifyRegions() {
  auto isMadeHere = [&](Value value) {
    return value.getParentBlock() == getBody();
  };
  auto yield =
      getBody()->empty() ? nullptr : dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getOperandTypes() != getResultTypes() ||
      !llvm::all_of(yield.getValues(), isMadeHere)) // C3
    return emitOpError() << "expected to yield its results, from its own ops";

  Operation *first = nullptr;
  for (Operation &own : getBody()->without_terminator()) {
    if (isView(&own))
      continue;
    auto op = dyn_cast<Dispatchable>(own);
    if (!op || own.getNumResults() == 0 || !op.canSplit(getSplit())) // C1
      return own.emitOpError() << "cannot run in a dispatch of '"
                               << stringifySplit(getSplit()) << "'";
    if (first && (getSplit() == Split::Own ||
                  RowCount::ofWork(first) != RowCount::ofWork(op))) // C1
      return op.emitOpError() << "cannot share the tasks of the ops before it";
    first = op;
    for (Value input : getInputs(op))
      if (isMadeHere(findOwner(input)) &&
          !canFollow(op, input, getSplit())) // C2
        return op.emitOpError() << "reads what other tasks make, so it needs a "
                                   "barrier and a dispatch of its own";
  }
  if (!first)
    return emitOpError() << "expected an op that does work";
  return success();
}

LogicalResult SliceOp::verifyRegions() {
  auto formula = llvm::hasSingleElement(*getBody())
                     ? dyn_cast<linalg::GenericOp>(getBody()->front())
                     : nullptr;
  if (!formula ||
      !llvm::all_of(formula->getOperandTypes(), llvm::IsaPred<MemRefType>) ||
      !cast<Dispatchable>(*formula).canSplit(getSplit())) // C1
    return emitOpError() << "expected one linalg.generic on memrefs, which can "
                            "be split in that way";
  return success();
}

LogicalResult BindingOp::verify() {
  if (getSlot() >= runtime::kSlotCount) // C1
    return emitOpError() << "expected a slot under "
                         << int(runtime::kSlotCount);
  return success();
}
