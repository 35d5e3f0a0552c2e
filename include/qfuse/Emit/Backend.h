//===- Backend.h - One module's trip through LLVM -------------------------===//

#ifndef QFUSE_EMIT_BACKEND_H
#define QFUSE_EMIT_BACKEND_H

#include "qfuse/Emit/Object.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace qfuse {

class Backend {
public:
  /// Makes `code` for this machine, in place of any other that it was for.
  Error setMachine(const llvm::Triple &triple, StringRef cpu,
                   StringRef features = "");

  /// Takes a module or a `gpu.module`. The machine must be set afterwards.
  Error translate(mlir::Operation *module);

  void optimize();
  Expected<std::string> emit(Emit form);

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;

private:
  std::unique_ptr<llvm::TargetMachine> machine;
};

/// The GPU functions that `directory`'s layers launch: as PTX, as LLVM IR, or
/// for `Emit::Object` as the image that the driver loads.
Expected<std::string> emitDeviceCode(mlir::ModuleOp module,
                                     const Target &target,
                                     const WeightsDirectory &directory,
                                     Emit form);

/// Rewrites NVVM IR as Simulator/Hooks.h describes, for the host to compile.
Error rewriteForSimulator(llvm::Module &code);

/// Defines runtime::kTablesSymbol in `code`. For a CPU, that was translated
/// from `module`; a GPU's code is `image`.
Error defineTables(llvm::Module &code, mlir::ModuleOp module,
                   const Target &target, const WeightsDirectory &directory,
                   StringRef image);

} // namespace qfuse

#endif // QFUSE_EMIT_BACKEND_H
