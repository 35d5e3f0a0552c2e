//===- QuantToQFuse.cpp - A graph's constants as weights ------------------===//

#include "qfuse/Conversion/Constants.h"
#include "qfuse/Conversion/Passes.h"

#include "mlir/Transforms/RegionUtils.h"
#include "qfuse/Transforms/Forward.h"

namespace qfuse {
#define GEN_PASS_DEF_CONVERTQUANTTOQFUSEPASS
#include "qfuse/Conversion/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// A tensor of floats goes into the weights file, so that the object stays
/// small and fits a fine-tune. Any other constant stays in the code.
static void storeConstant(arith::ConstantOp op, SymbolTable &symbols,
                          llvm::DenseMap<Attribute, ArrayOp> &arrays) {
  DenseElementsAttr elements = findElements(op);
  if (!elements)
    return;
  StringRef resource = findResourceName(op);
  if (!elements.getElementType().isF32() || elements.empty() ||
      elements.size() > kMaxDimension ||
      (elements.isSplat() && resource.empty()))
    return op.setValueAttr(elements);
  auto function = op->getParentOfType<func::FuncOp>();
  ArrayOp &array = arrays[op.getValue()];
  if (!array) {
    OpBuilder detached(op.getContext());
    array = ArrayOp::create(
        detached, op.getLoc(),
        resource.empty() ? (function.getName() + ".constant").str()
                         : resource.str(),
        elements.size(), /*less_one=*/false, /*offset=*/nullptr,
        cast<DenseFPElementsAttr>(elements));
    symbols.insert(array, function->getIterator());
  }
  auto b = ImplicitLocOpBuilder::atBlockBegin(op.getLoc(), &function.front());
  op.replaceAllUsesWith(
      ReadOp::create(b, op.getType(), array.getSymName()).getResult());
  op.erase();
}

namespace {
struct ConvertQuantToQFuse
    : qfuse::impl::ConvertQuantToQFusePassBase<ConvertQuantToQFuse> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ConvertQuantToQFuse::runOnOperation() {
  SymbolTable symbols(getOperation());
  llvm::DenseMap<Attribute, ParamOp> layers;
  llvm::DenseMap<Attribute, ArrayOp> arrays;
  IRRewriter rewriter(&getContext());
  for (func::FuncOp function : getForwardFunctions(getOperation())) {
    if (failed(checkResources(function)))
      return signalPassFailure();
    for (auto op : llvm::to_vector(function.getOps<linalg::LinalgOp>()))
      if (failed(extractLayer(op, symbols, layers)))
        return signalPassFailure();
    (void)runRegionDCE(rewriter, function->getRegions());
    if (failed(expandQuantCasts(function)))
      return signalPassFailure();
    (void)runRegionDCE(rewriter, function->getRegions());
    function.walk(
        [&](arith::ConstantOp op) { storeConstant(op, symbols, arrays); });
  }
}
