//===- ResolveShapes.cpp - K, where tensors allow several -----------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Resolve/Rules.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace qfuse {
#define GEN_PASS_DEF_RESOLVESHAPESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static RankedTensorType withK(Type matrix, int64_t k) {
  auto type = cast<RankedTensorType>(matrix);
  return type.clone({type.getDimSize(0), k});
}

/// Gives K to the inputs that the weight is multiplied with.
static void refineInputs(WeightOp weight, int64_t k) {
  auto function = weight->getParentOfType<FunctionOpInterface>();
  for (Operation *matmul : weight->getUsers())
    if (auto input = dyn_cast<BlockArgument>(matmul->getOperand(0)))
      input.setType(withK(input.getType(), k));
  function.setType(function.cloneTypeWith(function.front().getArgumentTypes(),
                                          function.getResultTypes()));
}

namespace {
struct ResolveShapes : qfuse::impl::ResolveShapesPassBase<ResolveShapes> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ResolveShapes::runOnOperation() {
  Params params(getOperation());
  for (ParamOp param : params.all()) {
    if (param.getType().hasStaticShape())
      continue;
    int64_t bits = Decision::of(param).bits;
    SmallVector<Reading, 1> readings = param.getReadings();
    const Reading *reading = llvm::find_if(
        readings, [&](const Reading &r) { return r.scheme.bits == bits; });
    if (reading == readings.end()) {
      emitLayerError(param)
          << "should have " << bits
          << " bits, which the shapes of its tensors do not allow\n"
          << "note: they can be read in several ways; --layer NAME=NxK gives "
             "the K that decides";
      return signalPassFailure();
    }
    params.setType(param, withK(param.getType(), reading->k));
    for (WeightOp weight : params.getWeights(param))
      refineInputs(weight, reading->k);
  }
}
