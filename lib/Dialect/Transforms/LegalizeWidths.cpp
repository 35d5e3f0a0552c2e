//===- LegalizeWidths.cpp - Split codes into bit planes -------------------===//

#include "qfuse/Dialect/Transforms/Params.h"
#include "qfuse/Dialect/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_LEGALIZEWIDTHSPASS
#include "qfuse/Dialect/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static void choosePlanes(WeightLayout &layout) {
  if (!layout.planes.empty())
    return;
  for (int64_t width : {8, 4, 2, 1})
    if (layout.scheme.bits & width)
      layout.planes.push_back(width);
}

namespace {
struct LegalizeWidths : qfuse::impl::LegalizeWidthsPassBase<LegalizeWidths> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LegalizeWidths::runOnOperation() {
  Params params(getOperation());
  for (ParamOp param : params.all())
    if (!getScheme(param.getType()).isDense())
      params.editLayout(param, choosePlanes);
}
