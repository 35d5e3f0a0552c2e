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
  SmallVector<runtime::PageGroup> groups = StateOp::listGroups(getOperation());
  SmallVector<int64_t> pageBytes(groups.size());
  int64_t recurrentBytes = 0;
  for (StateOp state : getOperation().getOps<StateOp>()) {
    auto cache = dyn_cast<CacheType>(state.getType());
    int64_t &end =
        cache ? pageBytes[StateOp::findGroup(groups, cache)] : recurrentBytes;
    state.setOffset(end);
    end += cache ? cache.getGroup().pageBytes()
                 : cast<RecurrentType>(state.getType()).getBytes();
  }
}
