//===- LoadedModel.h - Compiled layers, run in this process ---------------===//

#ifndef QFUSE_MEASURE_LOADEDMODEL_H
#define QFUSE_MEASURE_LOADEDMODEL_H

#include "qfuse/ABI/Api.h"
#include "qfuse/Measure/Runner.h"

namespace qfuse {

class LoadedModel : public Runner {
public:
  static Expected<std::unique_ptr<LoadedModel>> load(ModelImage image);
  LoadedModel(ModelImage image, LoadedLibrary library);
  ~LoadedModel() override;

  /// May be called again, for another variant or thread count.
  Error open(StringRef variant, int32_t threads);

  /// Seals the image and opens it with every layer checked, which would else
  /// be timed as a part of its first use.
  Error openForTiming(StringRef variant, int32_t threads);

  Error linear(const std::string &layer, const float *x, int64_t rows,
               float *y);

  /// These work on one context. It must go before the model is opened again.
  Error createContext(int64_t maxTokens);
  /// Keeps a copy of the context, and goes back to that.
  Error save();
  Error restore();
  Error eval(ArrayRef<int32_t> tokens, float *logits);

  Error encode(const qfuse_image &picture);

  Error run(const RunVariant &variant, const Layer &layer,
            MutableArrayRef<LinearCall> calls) override;

private:
  Error check(qfuse_status status) const;

  LoadedLibrary library;
  decltype(&qfuse_linear) runLinear;
  qfuse_model *model = nullptr;
  qfuse_context *context = nullptr, *saved = nullptr;
};

} // namespace qfuse

#endif // QFUSE_MEASURE_LOADEDMODEL_H
