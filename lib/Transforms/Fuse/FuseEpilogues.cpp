//===- FuseEpilogues.cpp - Residuals and gates join matmuls ---------------===//

#include "qfuse/Transforms/Passes.h"

#include "mlir/IR/Builders.h"

namespace qfuse {
#define GEN_PASS_DEF_FUSEEPILOGUESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Waiting for anything but a matmul would part this one from the others of its
/// input, and cost a barrier.
static bool canWaitFor(MatmulOp matmul, Value other) {
  Operation *producer = other.getDefiningOp();
  return other.getType() == matmul.getType() &&
         (!producer || isa<MatmulOp>(producer) ||
          producer->getBlock() != matmul->getBlock() ||
          producer->isBeforeInBlock(matmul));
}

/// `other` may be null.
static bool fuse(Operation *op, Combiner kind, Value product, Value other) {
  auto matmul = product.getDefiningOp<MatmulOp>();
  if (!matmul || matmul.getEpilogue() || !product.hasOneUse() ||
      (other && !canWaitFor(matmul, other)))
    return false;
  matmul.setEpilogue(kind);
  if (other) {
    matmul->moveBefore(op); // Only there is `other` sure to exist.
    matmul.getOtherMutable().assign(other);
  }
  op->replaceAllUsesWith(matmul);
  op->erase();
  return true;
}

namespace {
struct FuseEpilogues : qfuse::impl::FuseEpiloguesPassBase<FuseEpilogues> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void FuseEpilogues::runOnOperation() {
  getOperation().walk(
      [](ActivateOp op) { fuse(op, op.getKind(), op.getInput(), nullptr); });
  getOperation().walk([](CombineOp op) {
    Combiner kind = op.getKind();
    if (!op.getLimit() && !fuse(op, kind, op.getInput(), op.getOther()) &&
        kind == Combiner::Add)
      fuse(op, kind, op.getOther(), op.getInput());
  });
}
