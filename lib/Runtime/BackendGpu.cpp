//===- BackendGpu.cpp - Opening a model on a GPU, and running its layers --===//

#include "qfuse/Runtime/Gpu.h"
#include "qfuse/Runtime/Halves.h"

namespace qfuse::runtime {

/// `qfuse_linear` cuts its rows so that they take about so many bytes at once.
static constexpr int64_t kLinearBytes = 64 << 20;

/// Checks every region now, since a GPU copies all the weights when it opens
/// them.
static qfuse_status checkWeights(Weights &weights, qfuse_options options) {
  Pool pool;
  bool hasPool = pool.start(options, /*scratchBytes=*/0), isWhole = hasPool;
  const LayerIndex &index = weights.index;
  for (int64_t layer = 0; isWhole && layer < index.count; ++layer)
    isWhole = weights.check(index.layers[layer].offset, pool);
  // The arrays come last.
  const WeightsHeader &header = qfuse_tables.header;
  if (isWhole)
    weights.check(int64_t(header.fileBytes - header.dataOffset), pool);
  pool.stop();
  return hasPool ? weights.takeDamage()
                 : fail(QFUSE_NO_RESOURCES, "out of memory or threads");
}

/// `variant` is "NAME" or "NAME:NUMBER".
static qfuse_status openNamedDevice(const char *variant, Device *&device) {
  char name[32] = {};
  const char *rest = variant;
  for (char *end = name;
       *rest && *rest != ':' && end + 1 < name + sizeof(name);)
    *end++ = *rest++;
  int64_t number = -1;
  if (*rest == ':' && rest[1])
    for (number = 0, ++rest; *rest >= '0' && *rest <= '9' && number < 1000;
         ++rest)
      number = 10 * number + *rest - '0';
  if (*rest)
    return fail(QFUSE_INVALID_ARGUMENT, "this object has no variant '", variant,
                "'");
  return openDevice(name, number, device);
}

qfuse_status openBackend(const qfuse_options &options, Weights &weights,
                         Backend *&backend) {
  Pages memory = allocatePages(sizeof(Backend));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  backend = reinterpret_cast<Backend *>(memory.data);
  backend->memory = memory;
  backend->weights = &weights;
  backend->process = getProcessId();
  qfuse_status status =
      openNamedDevice(options.variant ? options.variant : "", backend->device);
  if (status == QFUSE_OK)
    status = checkWeights(weights, options);
  if (status == QFUSE_OK)
    status = backend->uploadWeights();
  if (const LanguageTables *language = qfuse_tables.language;
      language && status == QFUSE_OK)
    status =
        backend->reserve(0, getGpu().entries[language->entry].workspaceBytes);
  return status;
}

qfuse_status Backend::checkProcess() const {
  return isInherited() ? fail(QFUSE_DEVICE_ERROR,
                              "a forked child cannot use its parent's GPU; "
                              "fork before the model is opened")
                       : QFUSE_OK;
}

void closeBackend(Backend &backend) {
  if (Device *device = backend.device; device && !backend.isInherited()) {
    backend.forgetRecordings();
    release(*device, backend.io);
    release(*device, backend.staging);
    release(*device, backend.workspace);
    for (int64_t index = 0; index < backend.mirrorCount; ++index)
      release(*device, backend.mirrors[index].copy);
    closeDevice(*device);
  }
  releasePages(backend.memory);
}

const char *nameBackend(const Backend &backend) {
  return backend.device->variant;
}
int64_t countDeviceBytes(const Backend &backend) {
  return backend.isInherited() ? 0 : measureMemory(*backend.device).free;
}
const char *nameDevice(const Backend &backend) { return backend.device->name; }

void launchLayer(const Backend &backend, const LayerIndex::Layer &layer,
                 const LayerCall &call, CommandList &list) {
  int64_t kernel = layer.run->kernel;
  uint64_t weights = backend.findMirrored(backend.weights->data + layer.offset);
  uint64_t rows = call.rows, x = call.x;
  if (uint64_t columns = getGpu().kernels[kernel].preparedColumns) {
    uint64_t words[] = {rows, columns, weights, x, call.prepared, 0};
    list.launch(kernel++, words, sizeof(words) / 8);
    x = call.prepared;
  }
  uint64_t words[] = {rows,   uint64_t(layer.run->n), weights, x,
                      call.y, call.outputIsF32};
  list.launch(kernel, words, sizeof(words) / 8);
}

/// Returns the bytes that they take.
static int64_t roundInputs(const LayerRun &run, const float *x, int64_t count,
                           uint8_t *into) {
  if (__builtin_strcmp(run.activations, "f32") == 0) {
    __builtin_memcpy(into, static_cast<const void *>(x), 4 * count);
    return 4 * count;
  }
  bool isBf16 = __builtin_strcmp(run.activations, "bf16") == 0;
  for (int64_t index = 0; index < count; ++index) {
    float value = 0;
    __builtin_memcpy(&value, static_cast<const void *>(x + index),
                     sizeof(value));
    reinterpret_cast<uint16_t *>(into)[index] =
        isBf16 ? roundToBf16(value) : roundToF16(value);
  }
  return 2 * count;
}

qfuse_status runLinear(Backend &backend, const LayerIndex::Layer &layer,
                       const float *x, int64_t rows, float *y) {
  const LayerRun &run = *layer.run;
  int64_t step = kLinearBytes / (4 * (run.k + run.n)) + 1;
  if (qfuse_status status = backend.checkProcess())
    return status;
  Lock lock(backend.turn);
  for (int64_t row = 0; row < rows; row += step) {
    int64_t count = rows - row < step ? rows - row : step;
    int64_t output = roundUpTo(4 * count * run.k, 256),
            outputBytes = 4 * count * run.n;
    if (qfuse_status status = backend.reserve(output + outputBytes,
                                              count * countPreparedBytes(run)))
      return status;
    const Allocation &io = backend.io, &staging = backend.staging;
    CommandList list = backend.startCommands();
    list.copy(io, 0, staging, 0,
              roundInputs(run, x + row * run.k, count * run.k, staging.host));
    launchLayer(backend, layer,
                {io.address, io.address + output, count, /*outputIsF32=*/true,
                 backend.workspace.address},
                list);
    list.copy(staging, output, io, output, outputBytes);
    if (qfuse_status status = list.status
                                  ? list.status
                                  : runtime::run(*backend.device, list.get()))
      return status;
    __builtin_memcpy(static_cast<void *>(y + row * run.n),
                     staging.host + output, outputBytes);
  }
  return QFUSE_OK;
}

// The inputs are whatever the device has there, since no result is used. So all
// that a later call does is to run the layers, which lets the tuner time them.
qfuse_status warmUp(Backend &backend, int64_t rows) {
  const LayerIndex &index = backend.weights->index;
  auto [k, n] = index.findWidest();
  int64_t output = roundUpTo(4 * rows * k, 256), prepared = 0;
  for (int64_t run = 0; run < qfuse_tables.runCount; ++run)
    if (int64_t own = countPreparedBytes(qfuse_tables.runs[run]);
        own > prepared)
      prepared = own;
  if (qfuse_status status = backend.checkProcess())
    return status;
  Lock lock(backend.turn);
  if (qfuse_status status =
          backend.reserve(output + 4 * rows * n, rows * prepared))
    return status;
  uint64_t x = backend.io.address;
  CommandList list = backend.startCommands();
  for (int64_t layer = 0; layer < index.count; ++layer)
    launchLayer(
        backend, index.layers[layer],
        {x, x + output, rows, /*outputIsF32=*/false, backend.workspace.address},
        list);
  return backend.submit(list, {"qfuse_model_warm_up", 0, rows});
}

} // namespace qfuse::runtime
