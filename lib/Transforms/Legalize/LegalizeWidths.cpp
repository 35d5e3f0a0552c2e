//===- LegalizeWidths.cpp - Split codes into bit planes -------------------===//

#include "qfuse/Transforms/Params.h"
#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_LEGALIZEWIDTHSPASS
#include "qfuse/Transforms/Passes.h.inc"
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
  std::vector<std::string> wide, codebooks;
  for (ParamOp param : params.all()) {
    RankedTensorType type = param.getType();
    if (getScheme(type).table.kind == Table::Codebook)
      codebooks.push_back(param.getNames().str());
    if (getScheme(type).isWide()) {
      wide.push_back(param.getNames().str());
      param.setExpands(type);
      params.setType(param, getWeightType(&getContext(), type.getDimSize(0),
                                          type.getDimSize(1), Scheme()));
    } else if (!getScheme(type).isDense()) {
      params.editLayout(param, choosePlanes);
    }
  }
  if (!codebooks.empty())
    emitWarning(getOperation().getLoc())
        << "a codebook for each group makes few rows slower, on some targets "
           "by several times: "
        << summarizeNames(codebooks);
  if (!wide.empty())
    emitWarning(getOperation().getLoc())
        << "codes of over " << kMaxBits
        << " bits are expanded to f32, which is large and slow: "
        << summarizeNames(wide);
}
