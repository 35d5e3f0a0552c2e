//===- CapLogits.cpp - A pass outside qfuse's tree ------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "qfuse/Dialect/Formula.h"

using namespace mlir;
using namespace qfuse;

static constexpr double kCap = 2;

namespace {
struct CapLogits : PassWrapper<CapLogits, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CapLogits)

  StringRef getArgument() const override { return "cap-logits"; }
  StringRef getDescription() const override {
    return "Squeeze a language model's logits into a range";
  }
  void runOnOperation() override;
};
} // namespace

void CapLogits::runOnOperation() {
  EntryOp entry = EntryOp::find<LanguageAttr>(getOperation());
  if (!entry || !entry.hasLogits() || entry.getVariants()) {
    emitError(getOperation().getLoc(),
              "expected a model with logits, before it is scheduled");
    return signalPassFailure();
  }
  auto function =
      getOperation().lookupSymbol<func::FuncOp>(entry.getFunction());
  OpOperand &logits = function.front().getTerminator()->getOpOperand(0);
  ImplicitLocOpBuilder b(entry.getLoc(), logits.getOwner());
  logits.set(Formula::map(b, logits.get(), [](ArrayRef<Scalar> x) {
    return kCap * tanh(x[0] / kCap);
  }));
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "CapLogits", "1",
          [] { PassRegistration<CapLogits>(); }};
}
