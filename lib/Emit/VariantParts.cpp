//===- VariantParts.cpp - Compiling variants side by side -----------------===//

#include "qfuse/Emit/Backend.h"

#include "mlir/IR/Threading.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace qfuse;

/// What generated code calls in the runtime.
static constexpr StringRef kCallbacks[] = {runtime::kParallelForSymbol,
                                           runtime::kCheckWeightsSymbol};

VariantParts::VariantParts(mlir::ModuleOp module, size_t count)
    : module(module), entryPoints(count) {
  auto add = [&](mlir::ArrayAttr functions, StringRef wrapper) {
    if (!functions)
      return;
    for (auto [own, function] : llvm::zip(
             entryPoints, functions.getAsRange<mlir::FlatSymbolRefAttr>()))
      own.insert(mlir::StringAttr::get(module.getContext(),
                                       wrapper + function.getValue()));
  };
  for (ParamOp param : module.getOps<ParamOp>())
    add(param.getEntriesAttr(), "_mlir_ciface_");
  for (EntryOp entry : module.getOps<EntryOp>())
    add(entry.getVariantsAttr(), "");
}

void VariantParts::declare(llvm::Module &code) const {
  for (const auto &own : entryPoints)
    for (mlir::StringAttr name : own)
      code.getOrInsertFunction(name, llvm::Type::getVoidTy(code.getContext()));
}

static void shareAmongParts(llvm::Function &function) {
  function.setLinkage(llvm::GlobalValue::ExternalLinkage);
  function.setVisibility(llvm::GlobalValue::HiddenVisibility);
}

void VariantParts::connect(llvm::Module &code) {
  for (auto &own : entryPoints) {
    own.remove_if([&](mlir::StringAttr name) {
      llvm::Function *function = code.getFunction(name);
      return !function || function->use_empty();
    });
    for (mlir::StringAttr name : own)
      shareAmongParts(*code.getFunction(name));
  }
  for (StringRef name : kCallbacks)
    shareAmongParts(*code.getFunction(name));
}

Error VariantParts::translate(Backend &backend, const Platform &platform,
                              size_t variant,
                              const mlir::SymbolTable &symbols) const {
  mlir::OwningOpRef part = mlir::ModuleOp::create(module->getLoc());
  llvm::SetVector<mlir::StringAttr> needed = entryPoints[variant];
  for (size_t next = 0; next < needed.size(); ++next) {
    mlir::Operation *symbol = symbols.lookup(needed[next]);
    if (!symbol)
      return fail("'{0}' is not defined", needed[next].getValue());
    part->push_back(symbol->clone());
    symbol->walk([&](mlir::Operation *op) {
      if (isa<mlir::SymbolUserOpInterface>(op))
        op->getAttrDictionary().walk(
            [&](mlir::FlatSymbolRefAttr use) { needed.insert(use.getAttr()); });
    });
  }

  QFUSE_TRY(backend.translate(*part));
  QFUSE_TRY(backend.setPlatform(platform));
  llvm::internalizeModule(*backend.code,
                          [](const llvm::GlobalValue &) { return false; });
  for (mlir::StringAttr name : entryPoints[variant])
    shareAmongParts(*backend.code->getFunction(name));
  for (StringRef name : kCallbacks)
    if (llvm::Function *callback = backend.code->getFunction(name))
      shareAmongParts(*callback);
  return Error::success();
}

Expected<std::vector<std::string>>
VariantParts::compile(Backend &rest, const Platform &platform) {
  connect(*rest.code);
  mlir::SymbolTable symbols(module);
  auto compilePart = [&](size_t part) -> Expected<std::string> {
    Backend own;
    Backend &backend = part < entryPoints.size() ? own : rest;
    if (&backend == &own)
      QFUSE_TRY(translate(own, platform, part, symbols));
    QFUSE_TRY(backend.optimize());
    return backend.emit(Emit::Object);
  };
  std::vector<std::string> objects(entryPoints.size() + 1),
      errors(objects.size());
  mlir::parallelFor(module.getContext(), 0, objects.size(), [&](size_t part) {
    if (Error error = compilePart(part).moveInto(objects[part]))
      errors[part] = toString(std::move(error));
  });
  for (const std::string &error : errors)
    if (!error.empty())
      return fail("{0}", error);
  return objects;
}
