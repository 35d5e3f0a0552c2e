//===- DeviceCode.cpp - From a gpu.module to PTX --------------------------===//

#include "qfuse/Emit/Backend.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "qfuse/Target/CUDA/GpuPlan.h"
#include "llvm/ADT/StringSet.h"

using namespace qfuse;

/// The driver compiles all of the PTX when a model is opened.
static Error keepLaunched(llvm::Module &code,
                          const WeightsDirectory &directory) {
  llvm::StringSet<> launched;
  for (const Layer &layer : directory.layers) {
    QFUSE_ASSIGN(std::vector<LaunchOp> launches, layer.getLaunches());
    for (LaunchOp launch : launches) {
      if (!code.getFunction(launch.getSymName()))
        return fail("the launch '{0}' has no function", launch.getSymName());
      launched.insert(launch.getSymName());
      launched.insert(getPreparationName(launch.getKernel()));
    }
  }
  for (llvm::Function &function : llvm::make_early_inc_range(code))
    if (function.use_empty() && !launched.contains(function.getName()))
      function.eraseFromParent();
  return Error::success();
}

static Expected<std::string> emitSimulated(Backend &backend,
                                           const CpuFamily &host) {
  const InstructionSet &isa = *llvm::find_if(
      host.instructionSets, std::mem_fn(&InstructionSet::runsOnHost));
  const Platform &platform = Platform::getLinux(host);
  QFUSE_TRY(backend.setMachine(platform.getTriple(), isa.cpu));
  QFUSE_TRY(rewriteForSimulator(*backend.code));
  QFUSE_ASSIGN(std::string object, backend.emit(Emit::Object));
  return linkSharedLibrary(object, platform, /*name=*/"");
}

Expected<std::string> qfuse::emitDeviceCode(mlir::ModuleOp module,
                                            const Target &target,
                                            const WeightsDirectory &directory,
                                            Emit form) {
  auto devices = module.getOps<mlir::gpu::GPUModuleOp>();
  if (!llvm::hasSingleElement(devices))
    return fail("the IR must have one gpu.module");
  Backend backend;
  QFUSE_TRY(backend.translate(*devices.begin()));
  QFUSE_TRY(backend.setMachine(llvm::Triple("nvptx64-nvidia-cuda"),
                               target.gpu->chip, target.gpu->features));
  QFUSE_TRY(keepLaunched(*backend.code, directory));
  // The one variable is dynamic shared memory, which PTX wants declared.
  for (llvm::GlobalVariable &shared : backend.code->globals()) {
    shared.setInitializer(nullptr);
    shared.setLinkage(llvm::GlobalValue::ExternalLinkage);
    shared.setAlignment(llvm::Align(kPieceBytes));
  }
  backend.optimize();

  if (form == Emit::Object && isEmulated(module, target.name()))
    return emitSimulated(backend, *target.family);
  return backend.emit(form == Emit::Llvm ? Emit::Llvm : Emit::Assembly);
}
