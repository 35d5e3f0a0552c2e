//===- Backend.h - One module's trip through LLVM -------------------------===//

#ifndef QFUSE_EMIT_BACKEND_H
#define QFUSE_EMIT_BACKEND_H

#include "qfuse/Emit/Object.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace qfuse {

class Backend {
public:
  /// Makes `code` for this machine, in place of any other that it was for.
  Error
  setMachine(const llvm::Triple &triple, StringRef cpu, StringRef features = "",
             llvm::CodeGenOptLevel level = llvm::CodeGenOptLevel::Default);

  /// The same, for a CPU's baseline.
  Error setPlatform(const Platform &platform);

  /// Must precede translate(), and come from one thread.
  static void prepare(mlir::MLIRContext &context);
  /// Takes a module or a `gpu.module`. The machine must be set afterwards.
  Error translate(mlir::Operation *module);

  /// Then links `finished` in, if that is set.
  Error optimize();
  /// For `finished` code that will be joined as an object of its own.
  void leaveFinishedApart();
  Expected<std::string> emit(Emit form);

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
  /// Bitcode that is optimized already. Its symbols, and those that it takes
  /// from `code`, become internal.
  std::unique_ptr<llvm::Module> finished;

private:
  Error linkFinished();

  std::unique_ptr<llvm::TargetMachine> machine;
};

/// By the name of each `gpu.module`, in their order.
using DeviceCode = llvm::MapVector<mlir::StringAttr, std::string>;

/// The kernels that the entries and `directory`'s layers launch: as text, or
/// for `Emit::Object` as what the driver loads.
Expected<DeviceCode> emitDeviceCode(mlir::ModuleOp module, const Target &target,
                                    const WeightsDirectory &directory,
                                    Emit form);

/// Compiles each of the module's variants to an ELF object of its own, all at
/// once, since that is most of a multi-variant object's time.
class VariantParts {
public:
  VariantParts(mlir::ModuleOp module, size_t count);

  /// Declares the variants' entry points in `code`, for the tables.
  void declare(llvm::Module &code) const;
  /// `rest` has the tables and the runtime. Returns the objects to join,
  /// without the entry points that the tables lack.
  Expected<std::vector<std::string>> compile(Backend &rest,
                                             const Platform &platform);

private:
  void connect(llvm::Module &code);
  Error translate(Backend &backend, const Platform &platform, size_t variant,
                  const mlir::SymbolTable &symbols) const;

  mlir::ModuleOp module;
  /// For each variant.
  std::vector<llvm::SetVector<mlir::StringAttr>> entryPoints;
};

/// Runs LLD in this process, under that name.
Error runLinker(ArrayRef<std::string> flags, const char *linker = "ld.lld");

/// Takes an object for each variant. A module with an instruction that an
/// engine lacks is refused whole, so the last variant's holds the others as
/// sections.
Expected<std::string> linkWebAssembly(ArrayRef<std::string> objects,
                                      const Target &target,
                                      const WeightsDirectory &directory);

/// Joins ELF objects into one, in which their hidden symbols are local.
Expected<std::string> joinObjects(ArrayRef<std::string> objects);

/// Rewrites NVVM IR as Simulator/Hooks.h describes, for the host to compile.
Error rewriteForSimulator(llvm::Module &code);

/// Defines runtime::kTablesSymbol in `code`, which was translated from
/// `module`. With `onlyVariant`, they list just that one.
Error defineTables(llvm::Module &code, mlir::ModuleOp module,
                   const Target &target, const WeightsDirectory &directory,
                   const DeviceCode &kernels,
                   std::optional<size_t> onlyVariant);

} // namespace qfuse

#endif // QFUSE_EMIT_BACKEND_H
