//===- LegalizeGroups.cpp - Cut groups into blocks ------------------------===//

#include "qfuse/Dialect/Transforms/Params.h"
#include "qfuse/Dialect/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_LEGALIZEGROUPSPASS
#include "qfuse/Dialect/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Below this, padding and rescaling cost more than the products.
static constexpr int64_t kSmallestFastGroup = 8;

static void chooseBlock(WeightLayout &layout) {
  if (layout.block != 0)
    return;
  int64_t group = layout.scheme.groupSize(layout.k);
  int64_t blocks = ceilDiv(group, kMaxBlockSize);
  layout.block = blocks == 1 ? roundUp(group, kStepSize)
                             : roundUp(ceilDiv(group, blocks), kChunkSize);
}

namespace {
struct LegalizeGroups : qfuse::impl::LegalizeGroupsPassBase<LegalizeGroups> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LegalizeGroups::runOnOperation() {
  Params params(getOperation());
  std::vector<std::string> slow;
  for (ParamOp param : params.all()) {
    WeightLayout layout = getLayout(param.getType());
    if (layout.scheme.groupSize(layout.k) <
        std::min(kSmallestFastGroup, layout.k))
      slow.push_back(param.getNames().str());
    params.editLayout(param, chooseBlock);
  }
  if (!slow.empty())
    emitWarning(getOperation().getLoc())
        << "groups of fewer than " << kSmallestFastGroup
        << " weights are padded, and slow: " << summarizeNames(slow);
}
