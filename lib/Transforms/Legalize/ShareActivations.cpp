//===- ShareActivations.cpp - Quantize each input once --------------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_SHAREACTIVATIONSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct ShareActivations
    : qfuse::impl::ShareActivationsPassBase<ShareActivations> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ShareActivations::runOnOperation() {
  llvm::DenseMap<std::tuple<Value, Value, Type>, Value> shared;
  for (func::FuncOp function : getForwardFunctions(getOperation())) {
    function.walk([&](PackActivationsOp pack) {
      Value weight = pack.getWeight();
      auto read = weight ? weight.getDefiningOp<WeightOp>() : nullptr;
      if (weight && (!read || read.getMember()))
        return;
      OpBuilder builder(&getContext());
      builder.setInsertionPointAfterValue(pack.getInput());
      Value &packed = shared[{pack.getInput(), weight, pack.getType()}];
      if (!packed) {
        packed = builder.clone(*pack)->getResult(0);
        if (read)
          read->moveBefore(packed.getDefiningOp());
      }
      pack.replaceAllUsesWith(packed);
      pack.erase();
    });
  }
}
