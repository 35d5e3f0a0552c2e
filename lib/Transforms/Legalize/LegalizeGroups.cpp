//===- LegalizeGroups.cpp - Cut groups into blocks ------------------------===//

#include "qfuse/Transforms/Params.h"
#include "qfuse/Transforms/Passes.h"

#include "qfuse/Target/GPU/GpuPlan.h"
#include "qfuse/Target/Target.h"

namespace qfuse {
#define GEN_PASS_DEF_LEGALIZEGROUPSPASS
#include "qfuse/Transforms/Passes.h.inc"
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
                             : roundUp(ceilDiv(group, blocks), kStepGroupSize);
}

static void chooseFragmentBlock(WeightLayout &layout) {
  layout.fragments = true;
  if (layout.block != 0)
    return;
  int64_t group = layout.scheme.groupSize(layout.k);
  layout.block = kFragmentStepGroupSize;
  while (layout.block > kMmaDepth &&
         roundUp(group, layout.block) - group > group / 8)
    layout.block /= 2;
}

namespace {
struct LegalizeGroups : qfuse::impl::LegalizeGroupsPassBase<LegalizeGroups> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LegalizeGroups::runOnOperation() {
  Params params(getOperation());
  bool isGpu = Target::isGpu(getOperation());
  int64_t smallest = isGpu ? kMmaDepth : kSmallestFastGroup;
  std::vector<std::string> slow, unaligned;
  for (ParamOp param : params.all()) {
    WeightLayout layout = getLayout(param.getType());
    if (layout.scheme.groupSize(layout.k) < std::min(smallest, layout.k))
      slow.push_back(param.getNames().str());
    else if (isGpu && !alignsInput(layout))
      unaligned.push_back(param.getNames().str());
    params.editLayout(param, isGpu ? chooseFragmentBlock : chooseBlock);
  }
  if (!slow.empty())
    emitWarning(getOperation().getLoc())
        << "groups of fewer than " << smallest
        << " weights are padded, and slow: " << summarizeNames(slow);
  if (!unaligned.empty())
    emitWarning(getOperation().getLoc())
        << "where K or the group is no multiple of 8, a GPU loads activations "
           "one by one, which slows many rows: "
        << summarizeNames(unaligned);
}
