//===- LoneLayer.cpp - One layer, with tiles that are on trial ------------===//

#include "qfuse/Measure/LoneLayer.h"

#include "mlir/Pass/PassManager.h"
#include "qfuse/Driver/Tuning.h"
#include "qfuse/Pipelines/Pipelines.h"

using namespace qfuse;

Expected<LoneLayer> LoneLayer::lower(const Layer &layer, StringRef target,
                                     mlir::ArrayAttr tiles) {
  QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
  auto whole = kernel->getParentOfType<mlir::ModuleOp>();
  LoneLayer lone = {mlir::ModuleOp::create(whole.getLoc()), layer};
  mlir::ModuleOp module = *lone.module;
  module->setAttrs(whole->getAttrDictionary());
  auto builder = mlir::OpBuilder::atBlockEnd(module.getBody());
  getDialect(module).getTargetAttrHelper().setAttr(
      module, builder.getStringAttr(target));
  kernel = cast<KernelOp>(builder.clone(*kernel));
  lone.layer.param = cast<ParamOp>(builder.clone(*lone.layer.param));

  mlir::PassManager passes(module.getContext());
  for (Stage stage : {Stage::Schedule, Stage::Generate, Stage::ToLlvm})
    buildStage(passes, stage, {});
  if (!setTiles(kernel, target, tiles) || failed(passes.run(module)))
    return fail("a candidate tile of '{0}' does not compile",
                kernel.getSymName());
  return lone;
}
