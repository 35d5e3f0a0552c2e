//===- Model.cpp - This object's side of the C API ------------------------===//

#include "qfuse/Runtime/Model.h"

#include "qfuse/Runtime/Chunk.h"
#include "qfuse/Runtime/Embed.h"

using namespace qfuse::runtime;

static constexpr int32_t kMaxThreads = 4096;

static void closeModel(qfuse_model *handle) {
  auto *model = static_cast<Model *>(handle);
  closePass(model->pass);
  if (model->backend)
    closeBackend(*model->backend);
  model->weights.close();
  releasePages(model->chunk);
  releasePages(model->staging);
  releasePages(model->file);
  releasePages(model->memory);
}

static qfuse_status openModel(const qfuse_module *module, const char *origin,
                              const uint8_t *data, size_t size,
                              const qfuse_options *given,
                              qfuse_model **result) {
  // A caller from another release may know fewer options, or more.
  qfuse_options options = qfuse_default_options();
  if (given)
    __builtin_memcpy(&options, given,
                     given->size < sizeof(options) ? given->size
                                                   : sizeof(options));
  if (given && given->size < offsetof(qfuse_options, parallel_for))
    return fail(QFUSE_INVALID_ARGUMENT,
                "options must start from qfuse_default_options()");
  if (options.threads < 0 || options.threads > kMaxThreads)
    return fail(QFUSE_INVALID_ARGUMENT, "threads must be from 0 to 4096");

  Pages memory = allocatePages(sizeof(Model));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  auto *model = reinterpret_cast<Model *>(memory.data);
  *model = {{module->functions}, memory};
  qfuse_status status = model->weights.open(origin, data, size);
  if (status == QFUSE_OK)
    status = openBackend(options, model->weights, model->backend);
  if (status == QFUSE_OK && qfuse_tables.language) {
    model->chunk = allocatePages(Chunk::countBytes());
    if (!model->chunk.data)
      status = fail(QFUSE_NO_RESOURCES, "out of memory");
  }
  if (status == QFUSE_OK)
    *result = model;
  else
    closeModel(model);
  return status;
}

static qfuse_status openFile(const qfuse_module *module, const char *path,
                             const qfuse_options *options,
                             qfuse_model **result) {
  Pages file;
  if (const char *problem = mapFile(path, file))
    return fail(QFUSE_CANNOT_READ, path, ": ", problem);
  qfuse_status status =
      openModel(module, path, file.data, file.size, options, result);
  if (status != QFUSE_OK) {
    releasePages(file);
    return status;
  }
  auto *model = static_cast<Model *>(*result);
  model->file = file;
  model->weights.mayMove = true;
  return QFUSE_OK;
}

static qfuse_status openMemory(const qfuse_module *module, const void *weights,
                               size_t size, const qfuse_options *options,
                               qfuse_model **result) {
  return openModel(module, "the weights in memory",
                   static_cast<const uint8_t *>(weights), size, options,
                   result);
}

/// Checks a call of either kind, and passes it on to `Run`.
template <auto Run, typename Value, typename... Stream>
static qfuse_status linear(qfuse_model *handle, const char *name,
                           const Value *x, int64_t rows, Value *y,
                           Stream... stream) {
  auto *model = static_cast<Model *>(handle);
  const LayerIndex::Layer *layer = model->weights.index.find(name);
  if (!layer)
    return fail(QFUSE_NO_SUCH_LAYER, "no layer is named '", name, "'");
  if (rows < 0 || (rows > 0 && (!x || !y)))
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear on '", name,
                "': a null buffer or a negative row count");
  return Run(*model->backend, *layer, x, rows, y, stream...);
}

static int64_t countLayers(const qfuse_model *model) {
  return static_cast<const Model *>(model)->weights.index.count;
}

static qfuse_status describeLayer(const qfuse_model *model, int64_t position,
                                  qfuse_layer_info *info) {
  if (position < 0 || position >= countLayers(model))
    return fail(QFUSE_NO_SUCH_LAYER, "the layer index is out of range");
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the layer info's size to sizeof(qfuse_layer_info)");
  const LayerIndex::Layer &layer =
      static_cast<const Model *>(model)->weights.index.layers[position];
  const LayerRun &run = *layer.run;
  *info = {info->size, int32_t(run.bits), layer.name,     run.n,
           run.k,      run.group,         run.activations};
  return QFUSE_OK;
}

static const char *nameVariant(const qfuse_model *model) {
  return nameBackend(*static_cast<const Model *>(model)->backend);
}

static int64_t countModelDeviceBytes(const qfuse_model *model) {
  return countDeviceBytes(*static_cast<const Model *>(model)->backend);
}

static const char *nameModelDevice(const qfuse_model *model) {
  return nameDevice(*static_cast<const Model *>(model)->backend);
}

static qfuse_status warmUpModel(qfuse_model *model, int64_t rows) {
  if (rows < 1 || rows > kChunkRows)
    return fail(QFUSE_INVALID_ARGUMENT,
                "qfuse_model_warm_up: the rows must be from 1 to 512");
  return warmUp(*static_cast<Model *>(model)->backend, rows);
}

qfuse_status qfuse::runtime::requireLanguage() {
  if (qfuse_tables.language)
    return QFUSE_OK;
  return fail(
      QFUSE_NO_FORWARD_PASS,
      qfuse_tables.tower
          ? "this object has a vision tower, and no language model"
      : qfuse_tables.graphCount
          ? "this object has graphs, for qfuse_run, and no language model"
          : "this object has just layers, for qfuse_linear, and no "
            "forward pass");
}

static qfuse_status describeModel(const qfuse_model *, qfuse_model_info *info) {
  if (qfuse_status status = requireLanguage())
    return status;
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the model info's size to sizeof(qfuse_model_info)");
  const LanguageTables &tables = getLanguage();
  *info = {.size = info->size,
           .has_logits = int32_t(tables.hasLogits),
           .vocabulary_size = tables.vocabulary,
           .hidden_size = tables.hiddenSize,
           .max_positions = tables.maxPositions,
           .bytes_per_token = countTokenBytes(),
           .hidden_states = tables.hidden,
           .hidden_state_count = tables.hiddenCount,
           .stop_tokens = tables.stopTokens,
           .stop_token_count = tables.stopTokenCount,
           .state_bytes = tables.stateBytes,
           .has_coordinates = int32_t(tables.isMultimodal),
           .deepstack_count = int32_t(tables.deepstack)};
  return QFUSE_OK;
}

static constexpr Functions kFunctions = {
    sizeof(Functions),
    openFile,
    openMemory,
    closeModel,
    linear<runLinear, float>,
    countLayers,
    describeLayer,
    nameVariant,
    linear<runLinearOnDevice, void, void *>,
    describeModel,
    createContext,
    destroyContext,
    evaluate,
    rewindContext,
    copyContext,
    countTokens,
    countBytes,
    describeTower,
    encodeImage,
    countEntries,
    describeEntry,
    describeTensor,
    runGraph,
    createCache,
    destroyCache,
    describeCache,
    createContextIn,
    createSizedContext,
    evaluateMany,
    markContext,
    unmarkContext,
    limitRewind,
    findReach,
    saveContext,
    loadContext,
    evaluateGreedily,
    nameModelDevice,
    countModelDeviceBytes,
    warmUpModel,
    &qfuse_text_functions,
    runShapedGraph,
    inferShapes};

// NOLINTNEXTLINE(readability-identifier-naming): kModuleSymbol.
extern "C" const qfuse_module qfuse_this_module = {&kFunctions};
