//===- ProgramOps.cpp - Verifiers of a GPU's programs ---------------------===//

#include "qfuse/Dialect/Formula.h"
#include "qfuse/Dialect/Rows.h"

using namespace mlir;
using namespace qfuse;

/// Whether `op` can be the last that does work in a program of that job.
static bool endsJob(Operation *op, Job job) {
  switch (job) {
  case Job::Rows:
    return cast<Dispatchable>(op).canSplit(Split::Rows);
  case Job::Prepare:
    return isa<PackActivationsOp>(op) && op->getNumOperands() == 2;
  case Job::Multiply:
    return cast<Dispatchable>(op).canSplit(Split::Panels);
  case Job::Attend:
  case Job::Join:
    return isa<AttentionOp>(op);
  case Job::Convolve:
    return isa<ConvolveOp>(op);
  case Job::Recur:
    return isa<DeltaRuleOp>(op);
  default:
    return isa<GroupedMatmulOp>(op);
  }
}

int64_t ProgramOp::getFirstKernel() {
  int64_t first = 0;
  for (Operation *op = (*this)->getPrevNode(); op; op = op->getPrevNode())
    if (auto earlier = dyn_cast<ProgramOp>(op))
      first += std::ssize(earlier.getTiles());
  return first;
}

LogicalResult ProgramOp::verifyRegions() {
  auto tiles = llvm::to_vector(getTiles().getAsRange<WarpTileAttr>());
  if (tiles.empty() || tiles.back().getUpTo() != 0 ||
      (tiles.back().getMethod() != Method::Floats &&
       tiles.back().getMethod() != Method::Mma)) // C3
    return emitOpError() << "expected a last tile for any device and any rows";
  if (getRegion().empty()) {
    bool isLayer =
        getKernel() && (getJob() == Job::Prepare || getJob() == Job::Multiply);
    if (getGrids() ? getGrids()->size() != tiles.size() : !isLayer) // C1
      return emitOpError() << "expected a region, a kernel to prepare for or "
                              "to multiply by, or a grid for each tile";
    return success();
  }
  Block &body = getRegion().front();
  auto ops = llvm::to_vector(body.getOps<Dispatchable>());
  if (getKernel() || getGrids() || body.getNumArguments() < 2 ||
      !llvm::all_of(body.getArgumentTypes(),
                    [](Type word) { return word.isSignlessInteger(64); }) ||
      ops.empty() || !endsJob(ops.back(), getJob())) // C2
    return emitOpError() << "expected just words as arguments, at least two, "
                            "and ops that suit the job";
  return success();
}

LogicalResult ProgramOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!getKernel())
    return success();
  auto kernel =
      symbols.lookupNearestSymbolFrom<KernelOp>(*this, getKernelAttr());
  if (!kernel || !getLayout(kernel.getType()).fragments) // C1
    return emitOpError() << "expected a kernel whose layout is in fragments";
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto program =
      symbols.lookupNearestSymbolFrom<ProgramOp>(*this, getProgramAttr());
  if (!program || program.getKernel() || getWords().size() < 2 ||
      (!program.getRegion().empty() &&
       program.getRegion().getNumArguments() != getWords().size())) // C1
    return emitOpError() << "expected a program that takes so many words";
  return success();
}
