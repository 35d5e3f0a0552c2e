//===- MarkStage.cpp - Record that a stage has run ------------------------===//

#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_MARKSTAGEPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct MarkStage : qfuse::impl::MarkStagePassBase<MarkStage> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void MarkStage::runOnOperation() {
  getDialect(getOperation())
      .getStageAttrHelper()
      .setAttr(getOperation(),
               StringAttr::get(&getContext(), stage.getValue()));
}
