//===- PlaceWeights.cpp - Offsets in the weights file ---------------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_PLACEWEIGHTSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct PlaceWeights : qfuse::impl::PlaceWeightsPassBase<PlaceWeights> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void PlaceWeights::runOnOperation() {
  ModuleOp module = getOperation();
  if (!hasForward(module))
    return;
  int64_t end = 0;
  for (ParamOp param : module.getOps<ParamOp>()) {
    WeightLayout layout = getLayout(param.getType());
    if (layout.strip == 0) {
      param.emitOpError("has no layout; run --qfuse-assign-layouts");
      return signalPassFailure();
    }
    param.setOffset(end);
    end += int64_t(param.getNames().size()) *
           layout.bytes(param.getType().getDimSize(0));
  }
  for (ArrayOp array : module.getOps<ArrayOp>()) {
    array.setOffset(end);
    end += arrayBytes(int64_t(array.getSize()));
  }
}
