//===- InlineLayers.cpp - Bring matmuls into the forward pass -------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_INLINELAYERSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

namespace {
struct InlineLayers : qfuse::impl::InlineLayersPassBase<InlineLayers> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void InlineLayers::runOnOperation() {
  SymbolTable symbols(getOperation());
  for (func::FuncOp function : getForwardFunctions(getOperation()))
    function.walk([&](func::CallOp call) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!isForwardFunction(callee) && callee.getBody().hasOneBlock())
        inlineCall(call, callee.front());
    });
}
