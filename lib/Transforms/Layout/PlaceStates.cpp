//===- PlaceStates.cpp - Offsets in a context -----------------------------===//

#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_PLACESTATESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct PlaceStates : qfuse::impl::PlaceStatesPassBase<PlaceStates> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void PlaceStates::runOnOperation() {
  int64_t pageBytes = 0, recurrentBytes = 0;
  for (StateOp state : getOperation().getOps<StateOp>()) {
    auto cache = dyn_cast<CacheType>(state.getType());
    int64_t &end = cache ? pageBytes : recurrentBytes;
    state.setOffset(end);
    end += cache ? cache.getPageBytes()
                 : cast<RecurrentType>(state.getType()).getBytes();
  }
}
