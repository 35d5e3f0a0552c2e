//===- DeclareEntries.cpp - A user's functions as entries -----------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

namespace qfuse {
#define GEN_PASS_DEF_DECLAREENTRIESPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// Far more than a model has, yet it stops calls that double at each level.
static constexpr int64_t kMaxInlinedCalls = 1 << 16;

/// A layer reads a parameter, and generated code names its instruction set.
static bool isUsers(func::FuncOp function) {
  return !getDialect(function).getIsaAttrHelper().isAttrPresent(function) &&
         !function.walk([](WeightOp) { return WalkResult::interrupt(); })
              .wasInterrupted();
}

/// The rows of a user's callee need not be its caller's, so it cannot be
/// planned by itself.
static LogicalResult inlineCalls(func::FuncOp function, SymbolTable &symbols) {
  int64_t count = 0;
  for (bool changed = true; std::exchange(changed, false);) {
    for (auto call : llvm::to_vector(function.getOps<func::CallOp>())) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!isUsers(callee))
        continue;
      if (!callee.getBody().hasOneBlock() || callee == function ||
          ++count > kMaxInlinedCalls)
        return emitError(call.getLoc())
               << "'" << callee.getName()
               << "' must be defined here as one block, and not be recursive";
      inlineCall(call, callee.front());
      changed = true;
    }
  }
  return success();
}

namespace {
struct DeclareEntries : qfuse::impl::DeclareEntriesPassBase<DeclareEntries> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void DeclareEntries::runOnOperation() {
  ModuleOp module = getOperation();
  SmallVector<func::FuncOp> functions = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(),
      [](func::FuncOp own) { return own.isPublic() && isUsers(own); });
  if (functions.empty())
    return;
  SymbolTable symbols(module);
  for (func::FuncOp function : functions) {
    if (failed(inlineCalls(function, symbols)))
      return signalPassFailure();
    function.setPrivate();
    ImplicitLocOpBuilder b(function.getLoc(), function);
    EntryOp::create(b, function.getName());
  }
  for (bool changed = true; std::exchange(changed, false);) {
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (function.isPrivate() &&
          SymbolTable::symbolKnownUseEmpty(function, module)) {
        function.erase();
        changed = true;
      }
    }
  }
}
