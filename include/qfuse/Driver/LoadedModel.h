//===- LoadedModel.h - Compiled layers, run in this process ---------------===//

#ifndef QFUSE_DRIVER_LOADEDMODEL_H
#define QFUSE_DRIVER_LOADEDMODEL_H

#include "qfuse/Driver/Object/Object.h"
#include "qfuse/Runtime/Api.h"
#include "llvm/Support/Memory.h"

namespace qfuse {

/// The very object that `qfuse compile` would write for some layers, called
/// through the C API with its weights in memory.
class LoadedModel {
public:
  static Expected<std::unique_ptr<LoadedModel>> load(mlir::ModuleOp module,
                                                     std::vector<Layer> layers);
  LoadedModel(WeightsDirectory directory, LoadedLibrary library,
              llvm::sys::OwningMemoryBlock weights);
  LoadedModel(const LoadedModel &) = delete;
  LoadedModel &operator=(const LoadedModel &) = delete;
  ~LoadedModel();

  ArrayRef<Layer> layers() const { return directory.layers; }

  /// Packs the first member of one of layers().
  Error fill(const Layer &layer, const RowSource &source);

  /// Copies the first member's weights to the others.
  void replicate(const Layer &layer);

  /// May be called again, for another variant or thread count.
  Error open(StringRef variant, int32_t threads);

  Error linear(const std::string &layer, const float *x, int64_t rows,
               float *y);

  /// All layers' packed weights.
  MutableArrayRef<uint8_t> data() const;

private:
  Error check(qfuse_status status) const;

  WeightsDirectory directory;
  LoadedLibrary library;
  llvm::sys::OwningMemoryBlock weights;
  decltype(&qfuse_linear) runLinear;
  qfuse_model *model = nullptr;
};

} // namespace qfuse

#endif // QFUSE_DRIVER_LOADEDMODEL_H
