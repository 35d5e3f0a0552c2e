//===- Thunks.cpp - The public functions ----------------------------------===//

#include "qfuse/Runtime/Thunks.h"

using namespace qfuse::runtime;

/// Whether the handle's own object, which may be older, has QFUSE_API_2's
/// calls.
template <typename Handle>
static bool hasApi2(const Handle *handle) {
  return handle->functions->size > offsetof(Functions, warmUp);
}

/// The first checks of a call of QFUSE_API_2, which the functions up to
/// `offset` serve.
template <typename Handle>
static qfuse_status checkCall(const char *name, const Handle *handle,
                              bool hasArguments = true,
                              size_t offset = offsetof(Functions, warmUp)) {
  if (!handle || !hasArguments)
    return fail(QFUSE_INVALID_ARGUMENT, name, ": a null argument");
  return handle->functions->size > offset
             ? QFUSE_OK
             : fail(QFUSE_NO_FORWARD_PASS, name,
                    ": an earlier release compiled this object, "
                    "which lacks the call");
}

// NOLINTBEGIN(readability-identifier-naming): the C API's names.
extern "C" {

/// The last error. All objects share it, so its size is frozen too. It is
/// __thread because, with MSVC's ABI, thread_local would call into the C++
/// runtime.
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

[[gnu::weak]] qfuse_status qfuse_model_describe(const qfuse_model *model,
                                                qfuse_model_info *info) {
  if (!model || !info)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_model_describe: a null argument");
  return model->functions->describe(model, info);
}

[[gnu::weak]] qfuse_status qfuse_context_create(qfuse_model *model,
                                                int64_t max_tokens,
                                                qfuse_context **context) {
  if (context)
    *context = nullptr;
  if (!model || !context)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_context_create: a null argument");
  return model->functions->createContext(model, max_tokens, context);
}

[[gnu::weak]] void qfuse_context_destroy(qfuse_context *context) {
  if (context)
    context->functions->destroyContext(context);
}

[[gnu::weak]] qfuse_status qfuse_eval_batch(qfuse_context *context,
                                            const qfuse_batch *batch) {
  if (!context || !batch)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_eval: a null argument");
  return context->functions->eval(context, batch);
}

[[gnu::weak]] qfuse_status qfuse_eval(qfuse_context *context,
                                      const int32_t *tokens, int64_t count,
                                      float *logits) {
  qfuse_batch batch = qfuse_default_batch();
  batch.count = count;
  batch.tokens = tokens;
  batch.logits = logits;
  return qfuse_eval_batch(context, &batch);
}

[[gnu::weak]] qfuse_status qfuse_context_rewind(qfuse_context *context,
                                                int64_t length) {
  if (!context)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_context_rewind: a null argument");
  return context->functions->rewind(context, length);
}

[[gnu::weak]] qfuse_status qfuse_context_reset(qfuse_context *context) {
  return qfuse_context_rewind(context, 0);
}

[[gnu::weak]] qfuse_status qfuse_context_copy(qfuse_context *to,
                                              const qfuse_context *from) {
  if (!to || !from)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_context_copy: a null argument");
  return to->functions->copy(to, from);
}

[[gnu::weak]] int64_t qfuse_context_length(const qfuse_context *context) {
  return context ? context->functions->length(context) : 0;
}

[[gnu::weak]] int64_t qfuse_context_bytes(const qfuse_context *context) {
  return context ? context->functions->bytes(context) : 0;
}

[[gnu::weak]] qfuse_status qfuse_tower_describe(const qfuse_model *model,
                                                qfuse_tower_info *info) {
  if (!model || !info)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_tower_describe: a null argument");
  return model->functions->describeTower(model, info);
}

[[gnu::weak]] qfuse_status qfuse_encode_image(qfuse_model *model,
                                              const qfuse_image *image) {
  if (!model || !image)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_encode_image: a null argument");
  return model->functions->encodeImage(model, image);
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

[[gnu::weak]] int64_t qfuse_model_entry_count(const qfuse_model *model) {
  return model && hasApi2(model) ? model->functions->entryCount(model) : 0;
}

[[gnu::weak]] qfuse_status qfuse_model_entry(const qfuse_model *model,
                                             int64_t index,
                                             qfuse_entry_info *info) {
  if (qfuse_status status = checkCall(__func__, model, info))
    return status;
  return model->functions->describeEntry(model, index, info);
}

[[gnu::weak]] qfuse_status qfuse_model_tensor(const qfuse_model *model,
                                              int64_t index, int32_t position,
                                              qfuse_tensor_info *info) {
  if (qfuse_status status = checkCall(__func__, model, info))
    return status;
  return model->functions->describeTensor(model, index, position, info);
}

[[gnu::weak]] qfuse_status qfuse_run(qfuse_model *model, const char *entry,
                                     int64_t rows, const void *const *inputs,
                                     int32_t input_count, void *const *outputs,
                                     int32_t output_count) {
  if (qfuse_status status =
          checkCall(__func__, model, (inputs || input_count == 0) && outputs))
    return status;
  return model->functions->run(model, entry, rows, inputs, input_count, outputs,
                               output_count);
}

[[gnu::weak]] qfuse_status
qfuse_run_shaped(qfuse_model *model, const char *entry,
                 const int64_t *const *input_shapes, const void *const *inputs,
                 int32_t input_count, void *const *outputs,
                 int32_t output_count) {
  if (qfuse_status status =
          checkCall(__func__, model,
                    ((inputs && input_shapes) || input_count == 0) && outputs,
                    offsetof(Functions, runShaped)))
    return status;
  return model->functions->runShaped(model, entry, input_shapes, inputs,
                                     input_count, outputs, output_count);
}

[[gnu::weak]] qfuse_status
qfuse_infer_shapes(const qfuse_model *model, const char *entry,
                   const int64_t *const *input_shapes, int32_t input_count,
                   int64_t *const *output_shapes, int32_t output_count) {
  if (qfuse_status status = checkCall(
          __func__, model, (input_shapes || input_count == 0) && output_shapes,
          offsetof(Functions, inferShapes)))
    return status;
  return model->functions->inferShapes(model, entry, input_shapes, input_count,
                                       output_shapes, output_count);
}

[[gnu::weak]] qfuse_status qfuse_cache_create(qfuse_model *model,
                                              int64_t max_tokens,
                                              qfuse_cache **cache) {
  if (cache)
    *cache = nullptr;
  if (qfuse_status status = checkCall(__func__, model, cache))
    return status;
  return model->functions->createCache(model, max_tokens, cache);
}

[[gnu::weak]] void qfuse_cache_destroy(qfuse_cache *cache) {
  if (cache)
    cache->functions->destroyCache(cache);
}

[[gnu::weak]] qfuse_status qfuse_cache_describe(qfuse_cache *cache,
                                                qfuse_cache_info *info) {
  if (qfuse_status status = checkCall(__func__, cache, info))
    return status;
  return cache->functions->describeCache(cache, info);
}

[[gnu::weak]] qfuse_status qfuse_context_create_in(qfuse_cache *cache,
                                                   qfuse_context **context) {
  if (context)
    *context = nullptr;
  if (qfuse_status status = checkCall(__func__, cache, context))
    return status;
  return cache->functions->createContextIn(cache, context);
}

[[gnu::weak]] qfuse_status qfuse_context_create_sized(qfuse_cache *cache,
                                                      int64_t max_tokens,
                                                      qfuse_context **context) {
  if (context)
    *context = nullptr;
  if (qfuse_status status = checkCall(__func__, cache, context))
    return status;
  return cache->functions->createSizedContext(cache, max_tokens, context);
}

[[gnu::weak]] qfuse_status qfuse_eval_many(qfuse_context *const *contexts,
                                           const qfuse_batch *batches,
                                           int64_t count) {
  if (count <= 0)
    return count == 0 ? QFUSE_OK
                      : fail(QFUSE_INVALID_ARGUMENT,
                             "qfuse_eval_many: a negative count");
  if (qfuse_status status =
          checkCall(__func__, contexts ? contexts[0] : nullptr, batches))
    return status;
  return contexts[0]->functions->evalMany(contexts, batches, count);
}

[[gnu::weak]] qfuse_status qfuse_eval_greedy(qfuse_context *const *contexts,
                                             const qfuse_batch *batches,
                                             int64_t count, int32_t *tokens) {
  if (count <= 0)
    return count == 0 ? QFUSE_OK
                      : fail(QFUSE_INVALID_ARGUMENT,
                             "qfuse_eval_greedy: a negative count");
  if (qfuse_status status = checkCall(
          __func__, contexts ? contexts[0] : nullptr, batches && tokens))
    return status;
  return contexts[0]->functions->evalGreedy(contexts, batches, count, tokens);
}

[[gnu::weak]] const char *qfuse_model_device(const qfuse_model *model) {
  return model && hasApi2(model) ? model->functions->device(model) : nullptr;
}

[[gnu::weak]] int64_t qfuse_model_device_bytes(const qfuse_model *model) {
  return model && hasApi2(model) ? model->functions->deviceBytes(model) : 0;
}

[[gnu::weak]] qfuse_status qfuse_model_warm_up(qfuse_model *model,
                                               int64_t rows) {
  if (qfuse_status status = checkCall(__func__, model))
    return status;
  return model->functions->warmUp(model, rows);
}

[[gnu::weak]] qfuse_status qfuse_context_mark(qfuse_context *context,
                                              int64_t length) {
  if (qfuse_status status = checkCall(__func__, context))
    return status;
  return context->functions->mark(context, length);
}

[[gnu::weak]] qfuse_status qfuse_context_unmark(qfuse_context *context,
                                                int64_t length) {
  if (qfuse_status status = checkCall(__func__, context))
    return status;
  return context->functions->unmark(context, length);
}

[[gnu::weak]] qfuse_status qfuse_context_limit_rewind(qfuse_context *context,
                                                      int64_t tokens) {
  if (qfuse_status status = checkCall(__func__, context))
    return status;
  return context->functions->limitRewind(context, tokens);
}

[[gnu::weak]] int64_t qfuse_context_reach(const qfuse_context *context,
                                          int64_t length) {
  return context && hasApi2(context)
             ? context->functions->reach(context, length)
             : 0;
}

[[gnu::weak]] qfuse_status qfuse_context_save(const qfuse_context *context,
                                              const char *path) {
  if (qfuse_status status = checkCall(__func__, context, path))
    return status;
  return context->functions->save(context, path);
}

[[gnu::weak]] qfuse_status qfuse_context_load(qfuse_context *context,
                                              const char *path) {
  if (qfuse_status status = checkCall(__func__, context, path))
    return status;
  return context->functions->load(context, path);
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
