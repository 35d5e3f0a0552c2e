//===- Backend.cpp - One module's trip through LLVM -----------------------===//

#include "qfuse/Emit/Backend.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Target/LLVMIR/LLVMTranslationInterface.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace qfuse;

namespace {

/// Parameters and kernels describe the code, and become none themselves.
struct SkipDeclarations : mlir::LLVMTranslationDialectInterface {
  using LLVMTranslationDialectInterface::LLVMTranslationDialectInterface;

  mlir::LogicalResult
  convertOperation(mlir::Operation *op, llvm::IRBuilderBase &,
                   mlir::LLVM::ModuleTranslation &) const final {
    return mlir::success(
        mlir::isa<ParamOp, ArrayOp, EntryOp, StateOp, KernelOp, ProgramOp>(op));
  }
};

} // namespace

void Backend::prepare(mlir::MLIRContext &context) {
  mlir::DialectRegistry registry;
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerGPUDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerNVVMDialectTranslation(registry);
  registry.addExtension(+[](mlir::MLIRContext *, QFuseDialect *dialect) {
    dialect->addInterfaces<SkipDeclarations>();
  });
  context.appendDialectRegistry(registry);
}

Error Backend::translate(mlir::Operation *module) {
  code = mlir::translateModuleToLLVMIR(module, context, "qfuse");
  return code ? Error::success()
              : fail("the IR is not all in the LLVM dialect");
}

Error Backend::setMachine(const llvm::Triple &triple, StringRef cpu,
                          StringRef features, llvm::CodeGenOptLevel level) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return fail("this LLVM cannot generate code for {0}: {1}", triple.str(),
                problem);
  // Comments mark loops and spills. PTX has no spills, and ships as text.
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = !triple.isNVPTX();
  machine.reset(target->createTargetMachine(
      triple, cpu, features, options, llvm::Reloc::PIC_, std::nullopt, level));
  code->setTargetTriple(triple);
  code->setDataLayout(machine->createDataLayout());
  return Error::success();
}

Error Backend::setPlatform(const Platform &platform) {
  llvm::Triple triple = platform.getTriple();
  // So that debuggers and profilers can walk the stack through a kernel.
  for (llvm::Function &function : *code) {
    if (function.isDeclaration())
      continue;
    function.setUWTableKind(llvm::UWTableKind::Async);
    if (triple.isAArch64() || triple.isOSDarwin())
      function.addFnAttr("frame-pointer", "non-leaf");
  }
  const InstructionSet &baseline = platform.getFamily().instructionSets.back();
  return setMachine(triple, baseline.cpu,
                    platform.isWasm() ? baseline.features : "");
}

/// A load of WebAssembly takes a constant offset only if adding that cannot
/// wrap, and no address of ours is near either end of the memory.
static void promiseNoWrap(llvm::Module &code) {
  for (llvm::Function &function : code)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction))
        if (llvm::APInt offset(32, 0);
            address->accumulateConstantOffset(code.getDataLayout(), offset) &&
            offset.isNonNegative())
          address->setNoWrapFlags(address->getNoWrapFlags() |
                                  llvm::GEPNoWrapFlags::noUnsignedWrap());
}

void Backend::leaveFinishedApart() {
  for (const llvm::GlobalValue &value : finished->global_values())
    if (llvm::GlobalValue *own = code->getNamedValue(value.getName());
        own && !value.hasLocalLinkage() && !own->isDeclaration() &&
        !own->hasWeakAnyLinkage())
      own->setVisibility(llvm::GlobalValue::HiddenVisibility);
  finished.reset();
}

Error Backend::optimize() {
  // The generator has already unrolled and vectorized, and knows the registers.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopUnrolling = tuning.LoopInterleaving = false;
  tuning.LoopVectorization = tuning.SLPVectorization = false;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(machine.get(), tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(*code, modules);
  if (code->getTargetTriple().isWasm())
    promiseNoWrap(*code);
  return finished ? linkFinished() : Error::success();
}

Error Backend::linkFinished() {
  std::vector<std::string> shared;
  for (const llvm::GlobalValue &value : finished->global_values())
    shared.push_back(value.getName().str());
  if (llvm::Linker::linkModules(*code, std::move(finished)))
    return fail("cannot link the code for text");
  for (const std::string &name : shared) {
    llvm::GlobalValue *value = code->getNamedValue(name);
    if (!value || value->isDeclaration() || value->hasWeakAnyLinkage() ||
        value->hasLocalLinkage())
      continue;
    value->setLinkage(llvm::GlobalValue::InternalLinkage);
    if (auto *object = llvm::dyn_cast<llvm::GlobalObject>(value))
      object->setComdat(nullptr);
  }
  return Error::success();
}

Expected<std::string> Backend::emit(Emit form) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  llvm::legacy::PassManager passes;
  if (form == Emit::Llvm)
    code->print(out, nullptr);
  else if (machine->addPassesToEmitFile(
               passes, out, nullptr,
               form == Emit::Object ? llvm::CodeGenFileType::ObjectFile
                                    : llvm::CodeGenFileType::AssemblyFile))
    return fail("this LLVM cannot write that kind of file");
  passes.run(*code);
  return std::string(bytes);
}
