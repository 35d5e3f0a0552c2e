//===- Model.cpp - This object's side of the C API ------------------------===//

#include "qfuse/Runtime/Cpu.h"
#include "qfuse/Runtime/Dispatch.h"
#include "qfuse/Runtime/LayerIndex.h"
#include "qfuse/Runtime/Pool.h"

using namespace qfuse::runtime;

// NOLINTNEXTLINE(readability-identifier-naming): kTablesSymbol.
extern "C" const ModelTables qfuse_tables;

static constexpr int32_t kMaxThreads = 4096;
static constexpr size_t kPageBytes = 4096;

namespace {

/// Lives at the start of its own pages; the workspace follows it.
struct Model : qfuse_model {
  Pages memory;
  /// Empty if the caller owns the weights.
  Pages file;
  const uint8_t *weights;
  const Variant *variant;
  LayerIndex index;
  /// Guards the workspace and the pool.
  Signal turn;
  Pool pool;
};
static_assert(sizeof(Model) <= kPageBytes);

} // namespace

static qfuse_status chooseVariant(const char *wanted, const Variant *&chosen) {
  uint64_t missing = ~uint64_t(detectCpuFeatures());
  const Variant *least = nullptr;
  for (int64_t index = 0; index < qfuse_tables.variantCount; ++index) {
    chosen = &qfuse_tables.variants[index];
    if (wanted && __builtin_strcmp(wanted, chosen->name) != 0)
      continue;
    if ((chosen->requiredFeatures & missing) == 0)
      return QFUSE_OK;
    least = chosen;
  }
  if (!least)
    return fail(QFUSE_INVALID_ARGUMENT, "this object has no variant '", wanted,
                "'");
  return fail(QFUSE_UNSUPPORTED_CPU, "this CPU cannot run ", least->name,
              " code; compile for a lower --target");
}

static qfuse_status checkWeights(const char *origin, const uint8_t *data,
                                 size_t size) {
  const WeightsHeader &expected = qfuse_tables.header;
  WeightsHeader found = {};
  if (size >= sizeof(found))
    __builtin_memcpy(&found, data, sizeof(found));
  const char *problem = nullptr;
  if (__builtin_memcmp(found.magic, expected.magic, sizeof(found.magic)) != 0)
    problem = "not a qfuse weights file";
  else if (found.version != expected.version)
    problem = "written by another release; 'qfuse pack' converts it";
  else if (__builtin_memcmp(&found, &expected, sizeof(found)) != 0)
    problem = "these weights belong to another object; 'qfuse pack' makes "
              "this one's";
  else if (size < expected.fileBytes)
    problem = "truncated";
  return problem ? fail(QFUSE_BAD_WEIGHTS, origin, ": ", problem) : QFUSE_OK;
}

static void closeModel(qfuse_model *handle) {
  auto *model = static_cast<Model *>(handle);
  model->pool.stop();
  model->index.release();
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

  const Variant *variant = nullptr;
  if (qfuse_status status = chooseVariant(options.variant, variant))
    return status;
  if (qfuse_status status = checkWeights(origin, data, size))
    return status;

  Pages memory = allocatePages(kPageBytes + variant->workspaceBytes);
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  auto *model = reinterpret_cast<Model *>(memory.data);
  *model = {{module->functions},
            memory,
            {},
            data + qfuse_tables.header.dataOffset,
            variant};
  if (!model->index.build(qfuse_tables) ||
      !model->pool.start(options, variant->scratchBytes)) {
    closeModel(model);
    return fail(QFUSE_NO_RESOURCES, "out of memory or threads");
  }
  *result = model;
  return QFUSE_OK;
}

static qfuse_status openFile(const qfuse_module *module, const char *path,
                             const qfuse_options *options,
                             qfuse_model **result) {
  Pages file;
  if (const char *problem = mapFile(path, file))
    return fail(QFUSE_CANNOT_READ, path, ": ", problem);
  qfuse_status status =
      openModel(module, path, file.data, file.size, options, result);
  if (status == QFUSE_OK)
    static_cast<Model *>(*result)->file = file;
  else
    releasePages(file);
  return status;
}

static qfuse_status openMemory(const qfuse_module *module, const void *weights,
                               size_t size, const qfuse_options *options,
                               qfuse_model **result) {
  return openModel(module, "the weights in memory",
                   static_cast<const uint8_t *>(weights), size, options,
                   result);
}

static qfuse_status linear(qfuse_model *handle, const char *name,
                           const float *x, int64_t rows, float *y) {
  auto *model = static_cast<Model *>(handle);
  const LayerIndex::Layer *layer = model->index.find(name);
  if (!layer)
    return fail(QFUSE_NO_SUCH_LAYER, "no layer is named '", name, "'");
  if (rows < 0 || (rows > 0 && (!x || !y)))
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear on '", name,
                "': a null buffer or a negative row count");

  const LayerRun &run = *layer->run;
  const uint8_t *start = model->weights + layer->offset;
  uint8_t *work = model->memory.data + kPageBytes;
  MemRef<const uint8_t, 1> weights = {start, start, 0, {run.stride}, {1}};
  MemRef<const float, 2> input = {x, x, 0, {rows, run.k}, {run.k, 1}};
  MemRef<float, 2> output = {y, y, 0, {rows, run.n}, {run.n, 1}};
  MemRef<uint8_t, 1> workspace = {
      work, work, 0, {model->variant->workspaceBytes}, {1}};
  Lock lock(model->turn);
  model->variant->entries[run.kernel](&model->pool, &weights, &input, &output,
                                      &workspace);
  return QFUSE_OK;
}

static int64_t countLayers(const qfuse_model *model) {
  return static_cast<const Model *>(model)->index.count;
}

static qfuse_status describeLayer(const qfuse_model *model, int64_t position,
                                  qfuse_layer_info *info) {
  if (position < 0 || position >= countLayers(model))
    return fail(QFUSE_NO_SUCH_LAYER, "the layer index is out of range");
  if (info->size < sizeof(*info))
    return fail(QFUSE_INVALID_ARGUMENT,
                "set the layer info's size to sizeof(qfuse_layer_info)");
  const LayerIndex::Layer &layer =
      static_cast<const Model *>(model)->index.layers[position];
  const LayerRun &run = *layer.run;
  *info = {info->size, int32_t(run.bits), layer.name, run.n, run.k, run.group};
  return QFUSE_OK;
}

static const char *nameVariant(const qfuse_model *model) {
  return static_cast<const Model *>(model)->variant->name;
}

static constexpr Functions kFunctions = {
    sizeof(Functions), openFile,      openMemory, closeModel, linear,
    countLayers,       describeLayer, nameVariant};

// NOLINTNEXTLINE(readability-identifier-naming): kModuleSymbol.
extern "C" const qfuse_module qfuse_this_module = {&kFunctions};
