//===- FuseEpilogues.cpp - Residuals and gates join matmuls ---------------===//

#include "qfuse/Dialect/Transforms/Passes.h"

#include "mlir/IR/Builders.h"

namespace qfuse {
#define GEN_PASS_DEF_FUSEEPILOGUESPASS
#include "qfuse/Dialect/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static bool fuse(CombineOp combine, Value product, Value other) {
  auto matmul = product.getDefiningOp<MatmulOp>();
  if (!matmul || matmul.getEpilogue() || !product.hasOneUse())
    return false;
  // Only there is `other` sure to exist.
  matmul->moveBefore(combine);
  matmul.setEpilogue(combine.getKind());
  matmul.getOtherMutable().assign(other);
  combine.getResult().replaceAllUsesWith(product);
  combine.erase();
  return true;
}

namespace {
struct FuseEpilogues : qfuse::impl::FuseEpiloguesPassBase<FuseEpilogues> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void FuseEpilogues::runOnOperation() {
  getOperation().walk([](CombineOp op) {
    if (!fuse(op, op.getInput(), op.getOther()) &&
        op.getKind() == Combiner::Add)
      fuse(op, op.getOther(), op.getInput());
  });
}
