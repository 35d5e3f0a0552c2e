//===- InlineLayers.cpp - Bring matmuls into the forward pass -------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace qfuse {
#define GEN_PASS_DEF_INLINELAYERSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static void inlineCall(func::CallOp call, Block &body) {
  OpBuilder builder(call);
  IRMapping mapping;
  mapping.map(body.getArguments(), call.getOperands());
  for (Operation &op : body.without_terminator())
    builder.clone(op, mapping);
  for (auto [result, returned] :
       llvm::zip(call.getResults(), body.getTerminator()->getOperands()))
    result.replaceAllUsesWith(mapping.lookup(returned));
  call.erase();
}

namespace {
struct InlineLayers : qfuse::impl::InlineLayersPassBase<InlineLayers> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void InlineLayers::runOnOperation() {
  SymbolTable symbols(getOperation());
  for (func::FuncOp part : getParts(getOperation()))
    part.walk([&](func::CallOp call) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!isPart(callee) && callee.getBody().hasOneBlock())
        inlineCall(call, callee.front());
    });
}
