//===- DeviceCuda.cpp - An NVIDIA GPU, through CUDA's driver --------------===//

#include "qfuse/Runtime/CudaDriver.h"
#include "qfuse/Runtime/Gpu.h"

namespace qfuse::runtime {

namespace {
/// Lives at the start of its own pages; `kernels` follows it.
struct Cuda : Device, CudaDriver {
  Pages memory;
  int number;
  void *context;
  bool retainsContext;
  void *stream;
  /// Null until the driver has compiled it.
  struct Loaded {
    void *module, *function;
  } *kernels;
};

/// Makes the model's context current, and then restores the caller's. If the
/// first fails, so does each call in between.
class InContext {
public:
  explicit InContext(Device &device)
      : cuda(static_cast<Cuda &>(device)),
        isPushed(cuda.pushContext(cuda.context) == 0) {}
  InContext(const InContext &) = delete;
  InContext &operator=(const InContext &) = delete;
  ~InContext() {
    void *popped = nullptr;
    if (isPushed)
      cuda.popContext(&popped);
  }

  Cuda &cuda;

private:
  bool isPushed;
};
} // namespace

/// With no `number`, takes the caller's context or else the first GPU's primary
/// one.
static qfuse_status chooseContext(Cuda &cuda, int64_t number) {
  void *current = nullptr;
  int result = number < 0 ? cuda.getContext(&current) : 0, major = 0, minor = 0;
  if (result == 0)
    result = current
                 ? cuda.getContextDevice(&cuda.number)
                 : cuda.getDevice(&cuda.number, number < 0 ? 0 : int(number));
  if (result == 0)
    result =
        cuda.getAttribute(&major, CudaDriver::kCapabilityMajor, cuda.number);
  if (result == 0)
    result =
        cuda.getAttribute(&minor, CudaDriver::kCapabilityMinor, cuda.number);
  if (result == 0)
    result = cuda.getName(cuda.name, sizeof(cuda.name) - 1, cuda.number);
  if (cuda.check(result, "cannot find a GPU") != QFUSE_OK)
    return QFUSE_NO_DEVICE;
  if (10 * major + minor < getGpu().capability)
    return fail(QFUSE_NO_DEVICE, "this GPU, of compute capability ",
                Number(major).text(), ".", Number(minor).text(),
                ", cannot run ", getGpu().name, " code");
  int version = 0;
  if (major == 9 && cuda.getVersion(&version) == 0 && version >= 12000 &&
      cuda.variant == getGpu().name)
    cuda.features = kWarpgroups;
  if (!current) {
    if (qfuse_status status =
            cuda.check(cuda.retainPrimaryContext(&current, cuda.number),
                       "cannot make a CUDA context"))
      return status;
    cuda.retainsContext = true;
  }
  cuda.context = current;
  return QFUSE_OK;
}

static qfuse_status loadKernel(Cuda &cuda, int64_t number) {
  const DeviceKernel &kernel = getGpu().kernels[number];
  Cuda::Loaded &loaded = cuda.kernels[number];
  if (loaded.function)
    return QFUSE_OK;
  void *function = nullptr;
  int result = loaded.module ? 0 : cuda.loadModule(&loaded.module, kernel.code);
  if (result == 0)
    result = cuda.getFunction(&function, loaded.module, kernel.name);
  if (result == 0)
    result = cuda.setFunctionAttribute(
        function, CudaDriver::kMaxDynamicSharedBytes, int(kernel.sharedBytes));
  loaded.function = result == 0 ? function : nullptr;
  return cuda.check(result, "cannot load the kernels");
}

qfuse_status openDevice(const char *variant, int64_t number, Device *&device) {
  const GpuTables &tables = getGpu();
  bool isBaseline = __builtin_strcmp(variant, kCudaBaseline) == 0;
  if (*variant && !isBaseline && __builtin_strcmp(variant, tables.name) != 0 &&
      __builtin_strcmp(variant, "cuda") != 0)
    return fail(QFUSE_INVALID_ARGUMENT, "this object has no variant '", variant,
                "'");
  Pages memory =
      allocatePages(sizeof(Cuda) + tables.kernelCount * sizeof(Cuda::Loaded));
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  auto &cuda = *reinterpret_cast<Cuda *>(memory.data);
  device = &cuda;
  cuda.variant = isBaseline ? kCudaBaseline : tables.name;
  cuda.largestAllocation = INT64_MAX;
  cuda.memory = memory;
  cuda.kernels = reinterpret_cast<Cuda::Loaded *>(&cuda + 1);
  if (qfuse_status status = cuda.load(tables.driver))
    return status;
  if (qfuse_status status = chooseContext(cuda, number))
    return status;
  InContext scope(cuda);
  qfuse_status status = cuda.check(
      cuda.createStream(&cuda.stream, CudaDriver::kNonBlockingStream),
      "cannot make a stream");
  // `qfuse_linear_device` takes no lock and may be captured, so its kernels
  // cannot wait for their first use as the others do.
  for (int64_t kernel = 0; status == QFUSE_OK && kernel < tables.kernelCount;
       ++kernel)
    if (const DeviceKernel &own = tables.kernels[kernel];
        own.code && own.inputAlignment != 0 &&
        (own.features & ~cuda.features) == 0)
      status = loadKernel(cuda, kernel);
  return status;
}

void closeDevice(Device &device) {
  auto &cuda = static_cast<Cuda &>(device);
  if (cuda.context) {
    InContext scope(cuda);
    for (int64_t kernel = 0; kernel < getGpu().kernelCount; ++kernel)
      if (void *module = cuda.kernels[kernel].module)
        cuda.unloadModule(module);
    if (cuda.stream)
      cuda.destroyStream(cuda.stream);
  }
  if (cuda.retainsContext)
    cuda.releasePrimaryContext(cuda.number);
  releasePages(cuda.memory);
}

qfuse_status allocate(Device &device, int64_t size, bool isOnHost,
                      Allocation &allocation) {
  InContext scope(device);
  void *host = nullptr;
  uint64_t address = 0;
  if (qfuse_status status =
          scope.cuda.check(isOnHost ? scope.cuda.allocateOnHost(&host, size)
                                    : scope.cuda.allocate(&address, size),
                           "cannot get memory from the driver"))
    return status;
  address = isOnHost ? uintptr_t(host) : address;
  allocation = {address, address, 0, static_cast<uint8_t *>(host), size};
  return QFUSE_OK;
}

void release(Device &device, Allocation &allocation) {
  if (allocation.size == 0)
    return;
  InContext scope(device);
  // The caller's own streams may still be reading the weights.
  scope.cuda.synchronize();
  if (allocation.host)
    scope.cuda.freeOnHost(allocation.host);
  else
    scope.cuda.free(allocation.address);
  allocation = {};
}

DeviceMemory measureMemory(Device &device) {
  InContext scope(device);
  // If this fails, the allocation will say why.
  size_t free = INT64_MAX, total = INT64_MAX;
  scope.cuda.measureMemory(&free, &total);
  return {int64_t(free), int64_t(total)};
}

static qfuse_status loadKernels(Cuda &cuda, Commands commands) {
  for (const Command *own = commands.first; own != commands.end;
       own = own->getNext())
    if (own->kernel != Command::kCopy)
      if (qfuse_status status = loadKernel(cuda, own->kernel))
        return status;
  return QFUSE_OK;
}

static qfuse_status enqueue(Cuda &cuda, Commands commands, void *stream) {
  // A kernel's parameters take at most 4 KiB.
  constexpr int64_t kMaxWords = 512;
  qfuse_status status = QFUSE_OK;
  for (const Command *own = commands.first;
       status == QFUSE_OK && own != commands.end; own = own->getNext()) {
    if (own->kernel == Command::kCopy) {
      const auto &copy = *reinterpret_cast<const Copy *>(own->getWords());
      status =
          cuda.check(cuda.copy(copy.to + copy.toOffset,
                               copy.from + copy.fromOffset, copy.size, stream),
                     "cannot copy to or from the GPU");
      continue;
    }
    const DeviceKernel &kernel = getGpu().kernels[own->kernel];
    void *arguments[kMaxWords];
    for (int64_t word = 0; word < own->wordCount && word < kMaxWords; ++word)
      arguments[word] = const_cast<uint64_t *>(own->getWords() + word);
    status =
        cuda.check(cuda.launch(cuda.kernels[own->kernel].function,
                               own->workgroups, 1, 1, kernel.threads, 1, 1,
                               kernel.sharedBytes, stream, arguments, nullptr),
                   kernel.name);
  }
  return status;
}

/// Waits even after a failure, since earlier commands may still be running.
static qfuse_status finish(Cuda &cuda, qfuse_status status) {
  int result = cuda.awaitStream(cuda.stream);
  return status != QFUSE_OK ? status : cuda.check(result, "the GPU failed");
}

qfuse_status run(Device &device, Commands commands) {
  InContext scope(device);
  Cuda &cuda = scope.cuda;
  qfuse_status status = loadKernels(cuda, commands);
  return status != QFUSE_OK
             ? status
             : finish(cuda, enqueue(cuda, commands, cuda.stream));
}

qfuse_status record(Device &device, Commands commands, Recording &recording) {
  InContext scope(device);
  Cuda &cuda = scope.cuda;
  constexpr char kDoing[] = "cannot make a CUDA graph";
  qfuse_status status = loadKernels(cuda, commands);
  if (status == QFUSE_OK)
    status = cuda.check(
        cuda.beginCapture(cuda.stream, CudaDriver::kCaptureInThisThread),
        kDoing);
  if (status != QFUSE_OK)
    return status;
  status = enqueue(cuda, commands, cuda.stream);
  void *graph = nullptr, *ready = nullptr;
  int result = cuda.endCapture(cuda.stream, &graph);
  if (result == 0 && status == QFUSE_OK)
    result = cuda.instantiate(&ready, graph, 0);
  if (graph)
    cuda.destroyGraph(graph);
  recording.handle = result == 0 ? uintptr_t(ready) : 0;
  return status != QFUSE_OK ? status : cuda.check(result, kDoing);
}

qfuse_status replay(Device &device, const Recording &recording) {
  InContext scope(device);
  Cuda &cuda = scope.cuda;
  return finish(
      cuda,
      cuda.check(cuda.launchGraph(__builtin_bit_cast(void *, recording.handle),
                                  cuda.stream),
                 "the GPU failed"));
}

void forget(Device &device, Recording &recording) {
  if (recording.handle != 0)
    InContext(device).cuda.destroyInstance(
        __builtin_bit_cast(void *, recording.handle));
  recording = {};
}

// These calls share nothing and take no lock. A layer that prepares its input
// borrows the memory for that from the call's stream.
qfuse_status runLinearOnDevice(Backend &backend, const LayerIndex::Layer &layer,
                               const void *x, int64_t rows, void *y,
                               void *stream) {
  if (qfuse_status status = backend.checkProcess(); status || rows == 0)
    return status;
  const LayerRun &run = *layer.run;
  LayerCall call = {uintptr_t(x), uintptr_t(y), rows, /*outputIsF32=*/false};
  if (call.x % getGpu().kernels[run.kernel].inputAlignment != 0 ||
      call.y % (__builtin_strcmp(run.activations, "f32") == 0 ? 4 : 2) != 0)
    return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear_device on '", layer.name,
                "': x must be aligned to 16 bytes, and y to its elements");
  InContext scope(*backend.device);
  Cuda &cuda = scope.cuda;
  if (int64_t bytes = countPreparedBytes(run); bytes != 0)
    if (qfuse_status status = cuda.check(
            cuda.allocateInStream(&call.prepared, rows * bytes, stream),
            "cannot make room for the prepared input"))
      return status;
  alignas(Command) uint8_t memory[256];
  CommandList list(cuda, memory, sizeof(memory));
  launchLayer(backend, layer, call, list);
  qfuse_status status =
      list.status != QFUSE_OK ? list.status : enqueue(cuda, list.get(), stream);
  if (call.prepared != 0)
    cuda.freeInStream(call.prepared, stream);
  return status;
}

} // namespace qfuse::runtime
