//===- DeviceCode.cpp - From each gpu.module to PTX or SPIR-V -------------===//

#include "qfuse/Emit/Backend.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVOps.h"
#include "mlir/Target/SPIRV/Serialization.h"
#include "qfuse/Target/GPU/GpuPlan.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/Parallel.h"

using namespace qfuse;
using mlir::gpu::GPUModuleOp;

static Expected<std::vector<GPUModuleOp>>
findLaunched(mlir::ModuleOp module, const WeightsDirectory &directory) {
  llvm::SetVector<ProgramOp> programs;
  for (const Layer &layer : directory.layers) {
    QFUSE_ASSIGN(std::vector<ProgramOp> own, layer.getPrograms());
    programs.insert_range(own);
  }
  for (ProgramOp program : module.getOps<ProgramOp>())
    if (!program.getKernel() && !module.getOps<EntryOp>().empty())
      programs.insert(program);
  mlir::SymbolTable symbols(module);
  std::vector<GPUModuleOp> kernels;
  for (ProgramOp program : programs)
    for (size_t tile : llvm::seq(program.getTiles().size()))
      if (!program.getGrids() ||
          !kernels.emplace_back(
              symbols.lookup<GPUModuleOp>(program.getModuleName(tile))))
        return fail("the program '{0}' has no kernel for its tile {1}",
                    program.getSymName(), tile);
  return kernels;
}

static Expected<std::string> emitSpirv(GPUModuleOp kernel, Emit form) {
  auto modules = kernel.getOps<mlir::spirv::ModuleOp>();
  if (!llvm::hasSingleElement(modules))
    return fail("'{0}' must have one spirv.module", kernel.getName());
  std::string text;
  if (form != Emit::Object) {
    llvm::raw_string_ostream out(text);
    kernel->print(out, mlir::OpPrintingFlags().useLocalScope());
    return text + "\n";
  }
  SmallVector<uint32_t> words;
  mlir::spirv::SerializationOptions options;
  options.emitSymbolName = false;
  if (failed(mlir::spirv::serialize(*modules.begin(), words, options)))
    return fail("cannot write '{0}' as SPIR-V", kernel.getName());
  return text.assign(reinterpret_cast<const char *>(words.data()),
                     words.size_in_bytes());
}

/// With `host`, an object for the simulator.
static Expected<std::string> emitNvvm(Backend &backend,
                                      const GpuArchitecture &gpu,
                                      const CpuFamily *host, Emit form) {
  bool hasWgmma = llvm::any_of(*backend.code, [](const llvm::Function &own) {
    return own.getIntrinsicID() ==
           llvm::Intrinsic::nvvm_fence_proxy_async_shared_cta;
  });
  QFUSE_TRY(backend.setMachine(llvm::Triple("nvptx64-nvidia-cuda"),
                               hasWgmma ? kWgmmaChip : gpu.chip,
                               hasWgmma ? kWgmmaFeatures : gpu.features));
  QFUSE_TRY(backend.optimize());
  if (!host)
    return backend.emit(form == Emit::Llvm ? Emit::Llvm : Emit::Assembly);
  const InstructionSet &isa = *llvm::find_if(
      host->instructionSets, std::mem_fn(&InstructionSet::runsOnHost));
  // Calls of the simulator take most of its time, so optimizing would not pay.
  QFUSE_TRY(backend.setMachine(Platform::getUsual(*host).getTriple(), isa.cpu,
                               "", llvm::CodeGenOptLevel::None));
  QFUSE_TRY(rewriteForSimulator(*backend.code));
  return backend.emit(Emit::Object);
}

Expected<DeviceCode> qfuse::emitDeviceCode(mlir::ModuleOp module,
                                           const Target &target,
                                           const WeightsDirectory &directory,
                                           Emit form) {
  QFUSE_ASSIGN(std::vector<GPUModuleOp> kernels,
               findLaunched(module, directory));
  DeviceCode code;
  if (target.gpu->isVulkan()) {
    for (GPUModuleOp kernel : kernels) {
      QFUSE_ASSIGN(code[kernel.getSymNameAttr()], emitSpirv(kernel, form));
    }
    return code;
  }
  bool isSimulated = form == Emit::Object && isEmulated(module, target.name());
  std::vector<std::unique_ptr<Backend>> backends;
  for (GPUModuleOp kernel : kernels) {
    QFUSE_TRY(
        backends.emplace_back(std::make_unique<Backend>())->translate(kernel));
    code[kernel.getSymNameAttr()] = "";
  }
  QFUSE_TRY(llvm::parallelForEachError(
      llvm::seq(kernels.size()), [&](size_t index) -> Error {
        std::unique_ptr<Backend> backend = std::move(backends[index]);
        QFUSE_ASSIGN((code.begin() + index)->second,
                     emitNvvm(*backend, *target.gpu,
                              isSimulated ? target.family : nullptr, form));
        return Error::success();
      }));
  for (std::string &object : code.values()) {
    if (!isSimulated)
      break;
    QFUSE_ASSIGN(object, linkSharedLibrary(
                             object, Platform::getUsual(*target.family), ""));
  }
  return code;
}
