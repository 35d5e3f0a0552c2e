//===- LoadedModel.cpp - Compiled layers, run in this process -------------===//

#include "qfuse/Driver/LoadedModel.h"

using namespace qfuse;
using llvm::sys::Memory;

/// A function of the C API, from the library.
#define QFUSE_FIND(function) library.get<decltype(&(function))>(#function)

Expected<std::unique_ptr<LoadedModel>>
LoadedModel::load(mlir::ModuleOp module, std::vector<Layer> layers) {
  WeightsDirectory directory = WeightsDirectory::place(std::move(layers));
  QFUSE_ASSIGN(std::string object,
               emitModel(module, directory, "loaded", Emit::Object));
  QFUSE_ASSIGN(LoadedLibrary library, LoadedLibrary::load(object));
  std::error_code code;
  llvm::sys::OwningMemoryBlock weights(
      Memory::allocateMappedMemory(directory.header.fileBytes, nullptr,
                                   Memory::MF_READ | Memory::MF_WRITE, code));
  if (code)
    return fail("no memory for {0:N} bytes of weights",
                directory.header.fileBytes);
  llvm::copy(directory.getPreamble(), static_cast<char *>(weights.base()));
  return std::make_unique<LoadedModel>(std::move(directory), library,
                                       std::move(weights));
}

LoadedModel::LoadedModel(WeightsDirectory directory, LoadedLibrary library,
                         llvm::sys::OwningMemoryBlock weights)
    : directory(std::move(directory)), library(library),
      weights(std::move(weights)), runLinear(QFUSE_FIND(qfuse_linear)) {}

LoadedModel::~LoadedModel() { QFUSE_FIND(qfuse_model_close)(model); }

MutableArrayRef<uint8_t> LoadedModel::data() const {
  return MutableArrayRef(static_cast<uint8_t *>(weights.base()),
                         directory.header.fileBytes)
      .drop_front(directory.header.dataOffset);
}

Error LoadedModel::fill(const Layer &layer, const RowSource &source) {
  uint8_t *next = data().data() + layer.offset;
  return packMember(source, layer, 0, [&](ArrayRef<uint8_t> strips) {
    next = llvm::copy(strips, next);
  });
}

void LoadedModel::replicate(const Layer &layer) {
  uint8_t *first = data().data() + layer.offset;
  for (size_t member = 1; member < layer.names.size(); ++member)
    std::copy_n(first, layer.packedBytes(),
                first + member * layer.packedBytes());
}

Error LoadedModel::check(qfuse_status status) const {
  return status == QFUSE_OK ? Error::success()
                            : fail("{0}", QFUSE_FIND(qfuse_last_error)());
}

Error LoadedModel::open(StringRef variant, int32_t threads) {
  QFUSE_FIND(qfuse_model_close)(model);
  std::string name = variant.str();
  qfuse_options options = qfuse_default_options();
  options.threads = threads;
  options.variant = name.c_str();
  return check(QFUSE_FIND(qfuse_model_open_memory)(
      library.get<const qfuse_module *>("loaded_module"), weights.base(),
      directory.header.fileBytes, &options, &model));
}

Error LoadedModel::linear(const std::string &layer, const float *x,
                          int64_t rows, float *y) {
  return check(runLinear(model, layer.c_str(), x, rows, y));
}
