//===- BackendCuda.cpp - Running layers on an NVIDIA GPU ------------------===//
//
// Calls with device pointers share nothing and take no lock. A layer that
// prepares its input borrows the memory for that from the call's stream.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Backend.h"
#include "qfuse/Runtime/CudaDriver.h"
#include "qfuse/Runtime/Halves.h"
#include "qfuse/Runtime/Pool.h"

namespace qfuse::runtime {

/// Staging memory for calls with host pointers. It holds a row of the largest
/// layer.
static constexpr int64_t kInputBytes = 32 << 20, kOutputBytes = 64 << 20;

/// Lives at the start of its own pages; `functions` follows it.
struct Backend {
  Pages memory;
  CudaDriver cuda;
  int device;
  void *context;
  bool retainsContext;
  void *module;
  /// One for each launch.
  void **functions;
  uint64_t weights;

  /// Guards the fields below, which the first call with host pointers
  /// allocates.
  Signal turn;
  Pages halves;
  uint64_t staging;
};

static const GpuTables &getTables() { return *qfuse_tables.gpu; }

/// Runs `body` with the model's context current, and restores the caller's.
template <typename Body>
static qfuse_status inContext(Backend &backend, Body body) {
  const CudaDriver &cuda = backend.cuda;
  if (qfuse_status status = cuda.check(cuda.pushContext(backend.context),
                                       "cannot use the model's CUDA context"))
    return status;
  qfuse_status status = body(cuda);
  void *popped = nullptr;
  cuda.popContext(&popped);
  return status;
}

/// Takes the caller's context, or else the first GPU's primary one.
static qfuse_status chooseContext(Backend &backend) {
  const CudaDriver &cuda = backend.cuda;
  void *current = nullptr;
  int result = cuda.getContext(&current), major = 0, minor = 0;
  if (result == 0)
    result = current ? cuda.getContextDevice(&backend.device)
                     : cuda.getDevice(&backend.device, 0);
  if (result == 0)
    result =
        cuda.getAttribute(&major, CudaDriver::kCapabilityMajor, backend.device);
  if (result == 0)
    result =
        cuda.getAttribute(&minor, CudaDriver::kCapabilityMinor, backend.device);
  if (cuda.check(result, "cannot find a GPU") != QFUSE_OK)
    return QFUSE_NO_DEVICE;
  if (10 * major + minor < getTables().capability) {
    const char version[] = {char('0' + major), '.', char('0' + minor), '\0'};
    return fail(QFUSE_NO_DEVICE, "this GPU, of compute capability ", version,
                ", cannot run ", getTables().name, " code");
  }
  if (!current) {
    if (qfuse_status status =
            cuda.check(cuda.retainPrimaryContext(&current, backend.device),
                       "cannot make a CUDA context"))
      return status;
    backend.retainsContext = true;
  }
  backend.context = current;
  return QFUSE_OK;
}

static qfuse_status loadKernels(Backend &backend) {
  const CudaDriver &cuda = backend.cuda;
  const GpuTables &tables = getTables();
  int result = cuda.loadModule(&backend.module, tables.image);
  for (int64_t index = 0; result == 0 && index < tables.launchCount; ++index) {
    const Launch &launch = tables.launches[index];
    void *&function = backend.functions[index];
    result = cuda.getFunction(&function, backend.module, launch.function);
    if (result == 0)
      result = cuda.setFunctionAttribute(function,
                                         CudaDriver::kMaxDynamicSharedBytes,
                                         int(launch.sharedBytes));
  }
  return cuda.check(result, "cannot load the kernels");
}

static qfuse_status uploadWeights(Backend &backend, const uint8_t *weights) {
  const CudaDriver &cuda = backend.cuda;
  size_t size = qfuse_tables.header.fileBytes - qfuse_tables.header.dataOffset;
  int result = cuda.allocate(&backend.weights, size);
  if (result == 0)
    result = cuda.copyToDevice(backend.weights, weights, size);
  // The copy may still be under way, and other streams would not wait for it.
  return cuda.check(result ? result : cuda.synchronize(),
                    "cannot put the weights on the GPU");
}

/// Checks every region now, since a GPU copies all the weights when it opens
/// them.
static qfuse_status checkWeights(Weights &weights, qfuse_options options) {
  Pool pool;
  bool hasPool = pool.start(options, /*scratchBytes=*/0);
  const LayerIndex &index = weights.index;
  for (int64_t layer = 0; hasPool && layer < index.count; ++layer)
    if (!weights.check(index.layers[layer].offset, pool))
      break;
  pool.stop();
  return hasPool ? weights.takeDamage()
                 : fail(QFUSE_NO_RESOURCES, "out of memory or threads");
}

qfuse_status openBackend(const qfuse_options &options, Weights &weights,
                         Backend *&backend) {
  const GpuTables &tables = getTables();
  if (options.variant && __builtin_strcmp(options.variant, tables.name) != 0)
    return fail(QFUSE_INVALID_ARGUMENT, "this object has no variant '",
                options.variant, "'");
  Pages memory =
      allocatePages(sizeof(Backend) + tables.launchCount * sizeof(void *));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  backend = reinterpret_cast<Backend *>(memory.data);
  *backend = {.memory = memory,
              .functions = reinterpret_cast<void **>(backend + 1)};
  if (qfuse_status status = backend->cuda.load(tables.driver))
    return status;
  if (qfuse_status status = chooseContext(*backend))
    return status;
  if (qfuse_status status = checkWeights(weights, options))
    return status;
  return inContext(*backend, [&](const CudaDriver &) {
    qfuse_status status = loadKernels(*backend);
    return status != QFUSE_OK ? status : uploadWeights(*backend, weights.data);
  });
}

void closeBackend(Backend &backend) {
  if (backend.module)
    inContext(backend, [&](const CudaDriver &cuda) {
      cuda.synchronize(); // Launches may still be reading the weights.
      if (backend.staging)
        cuda.free(backend.staging);
      if (backend.weights)
        cuda.free(backend.weights);
      cuda.unloadModule(backend.module);
      return QFUSE_OK;
    });
  if (backend.retainsContext)
    backend.cuda.releasePrimaryContext(backend.device);
  releasePages(backend.halves);
  releasePages(backend.memory);
}

const char *nameBackend(const Backend &) { return getTables().name; }

namespace {

struct Call {
  uint64_t x, y;
  int64_t rows;
  bool outputIsF32;
  void *stream;
};

} // namespace

static qfuse_status launchOne(Backend &backend, const LayerIndex::Layer &layer,
                              int64_t index, int64_t n, Call call) {
  auto [x, y, rows, outputIsF32, stream] = call;
  const Launch &launch = getTables().launches[index];
  int64_t rowTiles = (rows - 1) / launch.tileRows + 1;
  int64_t panels = (n - 1) / launch.tileChannels + 1;
  if (x % launch.inputAlignment != 0 || y % 2 != 0)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear_device on '", layer.name,
                "': x must be aligned to 16 bytes, and y to 2");
  if (rowTiles > INT32_MAX / panels)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear_device on '", layer.name,
                "': too many rows for one launch");

  // Three memrefs, of which kernels read only the addresses, and three indices.
  uint64_t weights = backend.weights + layer.offset, zero = 0, one = 1;
  int64_t isF32 = outputIsF32;
  // clang-format off
  void *arguments[] = {&weights, &weights, &zero, &zero, &one,
                       &x, &x, &zero, &zero, &one,
                       &y, &y, &zero, &zero, &one,
                       &rows, &n, &isF32};
  // clang-format on
  return backend.cuda.check(
      backend.cuda.launch(backend.functions[index], rowTiles * panels, 1, 1,
                          launch.threads, 1, 1, launch.sharedBytes, stream,
                          arguments, nullptr),
      launch.function);
}

static qfuse_status enqueue(Backend &backend, const LayerIndex::Layer &layer,
                            Call call) {
  const LayerRun &run = *layer.run;
  int64_t index = run.kernel;
  const Launch &first = getTables().launches[index];
  while (call.rows > getTables().launches[index].maxRows)
    ++index;
  if (first.maxRows != 0)
    return launchOne(backend, layer, index, run.n, call);

  const CudaDriver &cuda = backend.cuda;
  Call preparation = call;
  if (qfuse_status status = cuda.check(
          cuda.allocateInStream(&preparation.y, call.rows * first.preparedBytes,
                                call.stream),
          "cannot make room for the prepared input"))
    return status;
  call.x = preparation.y;
  qfuse_status status = launchOne(backend, layer, run.kernel,
                                  first.preparedChannels, preparation);
  if (status == QFUSE_OK)
    status = launchOne(backend, layer, index, run.n, call);
  cuda.freeInStream(call.x, call.stream);
  return status;
}

qfuse_status runLinearOnDevice(Backend &backend, const LayerIndex::Layer &layer,
                               const void *x, int64_t rows, void *y,
                               void *stream) {
  if (rows == 0)
    return QFUSE_OK;
  return inContext(backend, [&](const CudaDriver &) {
    return enqueue(backend, layer,
                   {reinterpret_cast<uint64_t>(x),
                    reinterpret_cast<uint64_t>(y), rows, /*outputIsF32=*/false,
                    stream});
  });
}

qfuse_status runEntry(Backend &, const EntryCall &, Bindings &) {
  return fail(QFUSE_NO_FORWARD_PASS, "a GPU's object has just layers");
}

/// Runs a call with host pointers, whose rows must fit the staging memory.
static qfuse_status runStaged(Backend &backend, const LayerIndex::Layer &layer,
                              const float *x, int64_t rows, float *y) {
  const CudaDriver &cuda = backend.cuda;
  const LayerRun &run = *layer.run;
  auto *halves = reinterpret_cast<uint16_t *>(backend.halves.data);
  bool isBf16 = __builtin_strcmp(run.activations, "bf16") == 0;
  for (int64_t index = 0; index < rows * run.k; ++index) {
    float value = 0;
    __builtin_memcpy(&value, static_cast<const void *>(x + index),
                     sizeof(value));
    halves[index] = isBf16 ? roundToBf16(value) : roundToF16(value);
  }
  uint64_t input = backend.staging, output = input + kInputBytes;
  qfuse_status status =
      cuda.check(cuda.copyToDevice(input, halves, rows * run.k * 2),
                 "cannot copy x to the GPU");
  if (status == QFUSE_OK)
    status = enqueue(backend, layer,
                     {input, output, rows, /*outputIsF32=*/true, nullptr});
  if (status == QFUSE_OK)
    status = cuda.check(cuda.copyToHost(y, output, rows * run.n * 4),
                        "cannot get y from the GPU");
  return status;
}

qfuse_status runLinear(Backend &backend, const LayerIndex::Layer &layer,
                       const float *x, int64_t rows, float *y) {
  const LayerRun &run = *layer.run;
  int64_t inputRows = kInputBytes / (2 * run.k),
          outputRows = kOutputBytes / (4 * run.n);
  int64_t step = inputRows < outputRows ? inputRows : outputRows;
  Lock lock(backend.turn);
  if (!backend.halves.data)
    backend.halves = allocatePages(kInputBytes);
  if (!backend.halves.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  return inContext(backend, [&](const CudaDriver &cuda) {
    qfuse_status status = QFUSE_OK;
    if (!backend.staging)
      status = cuda.check(
          cuda.allocate(&backend.staging, kInputBytes + kOutputBytes),
          "cannot make room for x and y on the GPU");
    for (int64_t row = 0; status == QFUSE_OK && row < rows; row += step)
      status =
          runStaged(backend, layer, x + row * run.k,
                    rows - row < step ? rows - row : step, y + row * run.n);
    return status;
  });
}

} // namespace qfuse::runtime
