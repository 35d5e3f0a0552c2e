//===- LoadedModel.h - Compiled layers, run in this process ---------------===//

#ifndef QFUSE_MEASURE_LOADEDMODEL_H
#define QFUSE_MEASURE_LOADEDMODEL_H

#include "qfuse/ABI/Api.h"
#include "qfuse/Measure/Runner.h"

namespace qfuse {

class LoadedModel : public Runner {
public:
  static Expected<std::unique_ptr<LoadedModel>> load(ModelImage image);
  /// Opens all of a lowered module with these weights, which are paged.
  static Expected<std::unique_ptr<LoadedModel>>
  loadWhole(mlir::ModuleOp module, const RowSource &rows,
            const ArraySource &arrays);
  LoadedModel(ModelImage image, LoadedLibrary library);
  ~LoadedModel() override;

  /// May be called again, for other weights, another variant or thread count.
  /// The defaults are the runtime's.
  Error open(StringRef variant = "", int32_t threads = 0);

  /// Seals the image and opens it with every layer checked, which would else
  /// be timed as a part of its first use.
  Error openForTiming(StringRef variant, int32_t threads);

  StringRef getVariant() const;
  StringRef getDevice() const;

  Expected<qfuse_model_info> describe() const;

  Error warmUp(int64_t rows);
  Error linear(const std::string &layer, const float *x, int64_t rows,
               float *y);

  /// The contexts share a cache, and there is one more for `save`. They go
  /// when the model is opened again.
  Error createContexts(int64_t count, int64_t maxTokens);
  /// Keeps a copy of the first context, and takes each back to that.
  Error save();
  Error restore();
  /// Appends to the first so many contexts.
  Error eval(ArrayRef<qfuse_batch> batches);

  Error encode(const qfuse_image &picture);

  Error run(const RunVariant &variant, const Layer &layer,
            MutableArrayRef<LinearCall> calls) override;
  /// The same, with the variant that is open.
  Error run(const Layer &layer, MutableArrayRef<LinearCall> calls);

private:
  Error check(qfuse_status status) const;
  void close();

  LoadedLibrary library;
  decltype(&qfuse_linear) runLinear;
  qfuse_model *model = nullptr;
  /// The last is the copy that `save` keeps.
  std::vector<qfuse_context *> contexts;
};

} // namespace qfuse

#endif // QFUSE_MEASURE_LOADEDMODEL_H
