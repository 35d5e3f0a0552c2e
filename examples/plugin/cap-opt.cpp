//===- cap-opt.cpp - An optimizer with qfuse's passes and one more --------===//

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "qfuse/Pipelines/Pipelines.h"

int main(int argc, char **argv) {
  qfuse::registerPassesAndStages();
  mlirGetPassPluginInfo().registerPassRegistryCallbacks();
  mlir::DialectRegistry registry;
  qfuse::registerDialects(registry);
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "cap-opt\n", registry));
}
