//===- Object.cpp - From the LLVM dialect to an object --------------------===//

#include "qfuse/Driver/Object/Object.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Target/LLVMIR/LLVMTranslationInterface.h"
#include "qfuse/Support/Embedded.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace qfuse;

namespace {

/// Parameters and kernels describe the code, and become none themselves.
struct SkipDeclarations : mlir::LLVMTranslationDialectInterface {
  using LLVMTranslationDialectInterface::LLVMTranslationDialectInterface;

  mlir::LogicalResult
  convertOperation(mlir::Operation *op, llvm::IRBuilderBase &,
                   mlir::LLVM::ModuleTranslation &) const final {
    return mlir::success(mlir::isa<ParamOp, KernelOp>(op));
  }
};

/// One module's trip through LLVM.
class Backend {
public:
  explicit Backend(const Platform &platform) : platform(platform) {}

  Error translate(mlir::ModuleOp module);
  Error linkRuntime(StringRef name);
  Expected<std::string> finish(Emit form);

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;

private:
  void optimize();

  const Platform &platform;
  std::unique_ptr<llvm::TargetMachine> machine;
};

} // namespace

Error Backend::translate(mlir::ModuleOp module) {
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  llvm::InitializeAllAsmParsers();
  llvm::Triple triple = platform.getTriple();
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return fail("this LLVM cannot generate code for {0}: {1}", platform.triple,
                problem);
  machine.reset(target->createTargetMachine(
      triple, platform.getFamily().instructionSets.back().cpu,
      /*Features=*/"", {}, llvm::Reloc::PIC_));

  mlir::DialectRegistry registry;
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  registry.addExtension(+[](mlir::MLIRContext *, QFuseDialect *dialect) {
    dialect->addInterfaces<SkipDeclarations>();
  });
  module.getContext()->appendDialectRegistry(registry);
  code = mlir::translateModuleToLLVMIR(module, context, "qfuse");
  if (!code)
    return fail("the IR is not all in the LLVM dialect");
  code->setTargetTriple(triple);
  code->setDataLayout(machine->createDataLayout());
  // So that debuggers and profilers can walk the stack through a kernel.
  for (llvm::Function &function : *code)
    if (!function.isDeclaration())
      function.setUWTableKind(llvm::UWTableKind::Async);
  return Error::success();
}

Error Backend::linkRuntime(StringRef name) {
  StringRef bitcode = getRuntimeFile((platform.triple + ".bc").str());
  QFUSE_ASSIGN(std::unique_ptr<llvm::Module> runtime,
               llvm::parseBitcodeFile({bitcode, "runtime"}, context));
  runtime->setTargetTriple(code->getTargetTriple()); // Clang respells some.
  if (llvm::Linker::linkModules(*code, std::move(runtime)))
    return fail("cannot link the runtime");

  // The C API is weak and shared with other objects; the module is ours alone.
  llvm::GlobalVariable *handle =
      code->getGlobalVariable(runtime::kModuleSymbol);
  llvm::internalizeModule(*code, [&](const llvm::GlobalValue &value) {
    return &value == handle || value.hasWeakAnyLinkage();
  });
  handle->setName(name + "_module");
  // COFF's weak symbols may be defined only once.
  if (code->getTargetTriple().isOSBinFormatCOFF())
    for (llvm::GlobalObject &shared : code->global_objects())
      if (shared.hasWeakAnyLinkage())
        shared.setComdat(code->getOrInsertComdat(shared.getName()));
  return Error::success();
}

void Backend::optimize() {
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
}

Expected<std::string> Backend::finish(Emit form) {
  optimize();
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

Expected<std::string> qfuse::emitModel(mlir::ModuleOp module,
                                       const Platform &platform,
                                       const WeightsDirectory &directory,
                                       StringRef name, Emit form) {
  std::optional<Target> target = Target::of(module);
  if (!target)
    return fail("the IR names no target");
  Backend backend(platform);
  QFUSE_TRY(backend.translate(module));
  QFUSE_TRY(defineTables(*backend.code, module, *target, directory));
  QFUSE_TRY(backend.linkRuntime(name));
  return backend.finish(form);
}

Expected<std::string> qfuse::emitFunctions(mlir::ModuleOp module,
                                           const Platform &platform) {
  Backend backend(platform);
  QFUSE_TRY(backend.translate(module));
  return backend.finish(Emit::Object);
}

Expected<WeightsDirectory> qfuse::readObjectDirectory(StringRef path) {
  auto binary = llvm::object::ObjectFile::createObjectFile(path);
  if (!binary)
    return fail("{0}: {1}", path, toString(binary.takeError()));
  for (const llvm::object::SectionRef &section :
       binary->getBinary()->sections()) {
    std::optional<StringRef> name = llvm::expectedToOptional(section.getName());
    if (name != kDirectorySection && name != kMachODirectorySection)
      continue;
    QFUSE_ASSIGN(StringRef text, section.getContents());
    return WeightsDirectory::parse(text, path);
  }
  return fail("{0}: not an object that qfuse compiled", path);
}
