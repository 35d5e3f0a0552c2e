//===- Dispatch.cpp - The public functions --------------------------------===//

#include "qfuse/Runtime/Dispatch.h"

using namespace qfuse::runtime;

// NOLINTBEGIN(readability-identifier-naming): the C API's names.
extern "C" {

/// Shared by all objects, so its size is frozen too. With MSVC's ABI,
/// thread_local would call into the C++ runtime.
[[gnu::weak]] __thread char qfuse_error_text[1024];

[[gnu::weak]] const char *qfuse_last_error() { return qfuse_error_text; }

[[gnu::weak]] qfuse_status qfuse_model_open(const qfuse_module *module,
                                            const char *weights_path,
                                            const qfuse_options *options,
                                            qfuse_model **model) {
  if (model)
    *model = nullptr;
  if (!module || !weights_path || !model)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_model_open: a null argument");
  return module->functions->open(module, weights_path, options, model);
}

[[gnu::weak]] qfuse_status qfuse_model_open_memory(const qfuse_module *module,
                                                   const void *weights,
                                                   size_t size,
                                                   const qfuse_options *options,
                                                   qfuse_model **model) {
  if (model)
    *model = nullptr;
  if (!module || !weights || !model)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_model_open_memory: a null argument");
  return module->functions->openMemory(module, weights, size, options, model);
}

[[gnu::weak]] void qfuse_model_close(qfuse_model *model) {
  if (model)
    model->functions->close(model);
}

[[gnu::weak]] qfuse_status qfuse_linear(qfuse_model *model, const char *layer,
                                        const float *x, int64_t rows,
                                        float *y) {
  if (!model || !layer)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear: a null argument");
  return model->functions->linear(model, layer, x, rows, y);
}

[[gnu::weak]] qfuse_status qfuse_linear_device(qfuse_model *model,
                                               const char *layer, const void *x,
                                               int64_t rows, void *y,
                                               void *stream) {
  if (!model || !layer)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear_device: a null argument");
  return model->functions->linearDevice(model, layer, x, rows, y, stream);
}

[[gnu::weak]] int64_t qfuse_model_layer_count(const qfuse_model *model) {
  return model ? model->functions->layerCount(model) : 0;
}

[[gnu::weak]] qfuse_status qfuse_model_layer(const qfuse_model *model,
                                             int64_t index,
                                             qfuse_layer_info *info) {
  if (!model || !info)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_model_layer: a null argument");
  return model->functions->layer(model, index, info);
}

[[gnu::weak]] const char *qfuse_model_variant(const qfuse_model *model) {
  return model ? model->functions->variant(model) : "";
}
}
// NOLINTEND(readability-identifier-naming)

qfuse_status qfuse::runtime::failWith(qfuse_status status,
                                      const char *const *parts) {
  char *out = qfuse_error_text, *last = out + sizeof(qfuse_error_text) - 1;
  for (; *parts; ++parts)
    for (const char *in = *parts; *in && out < last;)
      *out++ = *in++;
  *out = '\0';
  return status;
}
