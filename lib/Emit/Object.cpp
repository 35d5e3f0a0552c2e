//===- Object.cpp - From the LLVM dialect to an object --------------------===//

#include "qfuse/Emit/Backend.h"

#include "qfuse/Support/Embedded.h"
#include "qfuse/Target/GPU/Gpu.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace qfuse;

static Expected<std::unique_ptr<llvm::Module>>
loadRuntime(const llvm::Module &code, const Platform &platform,
            StringRef part) {
  StringRef bitcode =
      getRuntimeFile((platform.triple + "-" + part + ".bc").str());
  QFUSE_ASSIGN(std::unique_ptr<llvm::Module> runtime,
               llvm::parseBitcodeFile({bitcode, "runtime"}, code.getContext()));
  runtime->setTargetTriple(code.getTargetTriple()); // Clang respells some.
  return runtime;
}

static Error linkRuntime(Backend &backend, const Platform &platform,
                         const Target &target, StringRef name, bool hasText) {
  llvm::Module &code = *backend.code;
  QFUSE_ASSIGN(
      std::unique_ptr<llvm::Module> runtime,
      loadRuntime(code, platform, target.gpu ? target.gpu->getApi() : "cpu"));
  if (llvm::Linker::linkModules(code, std::move(runtime)))
    return fail("cannot link the runtime");
  if (hasText) {
    QFUSE_ASSIGN(backend.finished, loadRuntime(code, platform, "text"));
  } else {
    llvm::GlobalVariable *text = code.getGlobalVariable(runtime::kTextSymbol);
    text->replaceAllUsesWith(llvm::Constant::getNullValue(text->getType()));
    text->eraseFromParent();
  }

  // The C API is weak and shared with other objects; the module is ours alone.
  llvm::GlobalVariable *handle = code.getGlobalVariable(runtime::kModuleSymbol);
  llvm::internalizeModule(code, [&](const llvm::GlobalValue &value) {
    return &value == handle || value.hasWeakAnyLinkage() ||
           (hasText && backend.finished->getNamedValue(value.getName()));
  });
  handle->setName(name + "_module");
  // COFF's weak symbols may be defined only once.
  if (code.getTargetTriple().isOSBinFormatCOFF())
    for (llvm::GlobalObject &shared : code.global_objects())
      if (shared.hasWeakAnyLinkage())
        shared.setComdat(code.getOrInsertComdat(shared.getName()));
  return Error::success();
}

static Expected<std::string>
emitVariants(mlir::ModuleOp module, const Target &target,
             const Platform &platform, const WeightsDirectory &directory,
             StringRef name, Emit form, bool hasText,
             std::optional<size_t> onlyVariant = {}) {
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
  QFUSE_TRY(defineTables(*backend.code, module, target, directory, kernels,
                         onlyVariant));
  QFUSE_TRY(linkRuntime(backend, platform, target, name, hasText));
  StringRef text = hasText && form == Emit::Object
                       ? getRuntimeFile((platform.triple + "-text.elf").str())
                       : "";
  if (!text.empty())
    backend.leaveFinishedApart();
  std::vector<std::string> objects;
  if (parts) {
    QFUSE_ASSIGN(objects, parts->compile(backend, platform));
  } else {
    QFUSE_TRY(backend.optimize());
    QFUSE_ASSIGN(objects.emplace_back(), backend.emit(form));
  }
  if (!text.empty())
    objects.push_back(text.str());
  return objects.size() == 1 ? objects.front() : joinObjects(objects);
}

Expected<std::string>
qfuse::emitModel(mlir::ModuleOp module, const Target &target,
                 const Platform &platform, const WeightsDirectory &directory,
                 StringRef name, Emit form, bool hasText) {
  Backend::prepare(*module.getContext());
  if (!platform.isWasm() || form != Emit::Object)
    return emitVariants(module, target, platform, directory, name, form,
                        hasText);
  // Module.js knows the module by this name.
  std::vector<std::string> objects(target.variants.size());
  for (auto [variant, object] : llvm::enumerate(objects)) {
    QFUSE_ASSIGN(object, emitVariants(module, target, platform, directory,
                                      "model", form, hasText, variant));
  }
  return linkWebAssembly(objects, target, directory);
}

Expected<std::string> qfuse::emitFunctions(mlir::ModuleOp module,
                                           const Platform &platform) {
  Backend::prepare(*module.getContext());
  Backend backend;
  QFUSE_TRY(backend.translate(module));
  QFUSE_TRY(backend.setPlatform(platform));
  QFUSE_TRY(backend.optimize());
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
