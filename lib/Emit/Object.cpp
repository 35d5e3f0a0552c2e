//===- Object.cpp - From the LLVM dialect to an object --------------------===//

#include "qfuse/Emit/Backend.h"

#include "qfuse/Support/Embedded.h"
#include "qfuse/Target/GPU/Gpu.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace qfuse;

static Error linkRuntime(llvm::Module &code, const Platform &platform,
                         const Target &target, StringRef name) {
  StringRef bitcode =
      getRuntimeFile((platform.triple + "-" +
                      (target.gpu ? target.gpu->getApi() : "cpu") + ".bc")
                         .str());
  QFUSE_ASSIGN(std::unique_ptr<llvm::Module> runtime,
               llvm::parseBitcodeFile({bitcode, "runtime"}, code.getContext()));
  runtime->setTargetTriple(code.getTargetTriple()); // Clang respells some.
  if (llvm::Linker::linkModules(code, std::move(runtime)))
    return fail("cannot link the runtime");

  // The C API is weak and shared with other objects; the module is ours alone.
  llvm::GlobalVariable *handle = code.getGlobalVariable(runtime::kModuleSymbol);
  llvm::internalizeModule(code, [&](const llvm::GlobalValue &value) {
    return &value == handle || value.hasWeakAnyLinkage();
  });
  handle->setName(name + "_module");
  // COFF's weak symbols may be defined only once.
  if (code.getTargetTriple().isOSBinFormatCOFF())
    for (llvm::GlobalObject &shared : code.global_objects())
      if (shared.hasWeakAnyLinkage())
        shared.setComdat(code.getOrInsertComdat(shared.getName()));
  return Error::success();
}

Expected<std::string> qfuse::emitModel(mlir::ModuleOp module,
                                       const Target &target,
                                       const Platform &platform,
                                       const WeightsDirectory &directory,
                                       StringRef name, Emit form) {
  Backend::prepare(*module.getContext());
  Backend backend;
  DeviceCode kernels;
  if (target.gpu) {
    QFUSE_ASSIGN(kernels, emitDeviceCode(module, target, directory, form));
    if (form != Emit::Object)
      return llvm::join(kernels.values(), "");
  }
  // LLD can join objects into one only in ELF.
  std::optional<VariantParts> parts;
  if (form == Emit::Object && target.variants.size() > 1 &&
      platform.getTriple().isOSBinFormatELF()) {
    backend.code = std::make_unique<llvm::Module>("qfuse", backend.context);
    parts.emplace(module, target.variants.size()).declare(*backend.code);
  } else {
    QFUSE_TRY(backend.translate(module));
  }
  QFUSE_TRY(backend.setPlatform(platform));
  QFUSE_TRY(defineTables(*backend.code, module, target, directory, kernels));
  QFUSE_TRY(linkRuntime(*backend.code, platform, target, name));
  if (parts)
    return parts->compile(backend, platform);
  backend.optimize();
  return backend.emit(form);
}

Expected<std::string> qfuse::emitFunctions(mlir::ModuleOp module,
                                           const Platform &platform) {
  Backend::prepare(*module.getContext());
  Backend backend;
  QFUSE_TRY(backend.translate(module));
  QFUSE_TRY(backend.setPlatform(platform));
  backend.optimize();
  return backend.emit(Emit::Object);
}

Expected<WeightsDirectory> qfuse::readObjectDirectory(StringRef path) {
  QFUSE_ASSIGN(std::string bytes, readFile(path));
  auto binary = llvm::object::ObjectFile::createObjectFile({bytes, path});
  if (!binary)
    return fail("{0}: {1}", path, toString(binary.takeError()));
  for (const llvm::object::SectionRef &section : (*binary)->sections()) {
    std::optional<StringRef> name = llvm::expectedToOptional(section.getName());
    if (name != kDirectorySection && name != kMachODirectorySection)
      continue;
    QFUSE_ASSIGN(StringRef text, section.getContents());
    return WeightsDirectory::parse(text, path);
  }
  return fail("{0}: not an object that qfuse compiled", path);
}
