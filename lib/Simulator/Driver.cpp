//===- Driver.cpp - A stand-in for the CUDA driver ------------------------===//
//
// One GPU of compute capability 9.0, with as much of the driver's API as the
// runtime and its callers use. Work runs at once, unless its stream is being
// captured. It keeps the rules that a program could break unnoticed: a context
// must be current, a function launches only in its own, large shared memory
// must be asked for, and a capture forbids allocating, copying and waiting.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Simulator/Device.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <list>
#include <mutex>
#include <utility>

using namespace qfuse::simulator;

namespace {

/// Some of CUresult.
enum Result : int { // NOLINT(performance-enum-size): the driver's ABI.
  Success = 0,
  InvalidValue = 1,
  InvalidDevice = 101,
  InvalidImage = 200,
  InvalidContext = 201,
  NotFound = 500,
  IllegalAddress = 700,
  CaptureUnsupported = 900,
};

struct Context {};
struct Function {
  const Kernel *kernel;
  Context *context;
  unsigned maxSharedBytes = 48 << 10;
};
struct Module {
  int file;
  void *library;
  std::list<Function> functions;
};
using Graph = std::vector<std::function<Result()>>;
struct Stream {
  Graph *capture = nullptr;
};

struct Counts {
  uint64_t launches, graphs, allocations;
  /// Of the allocation that was used most.
  uint64_t bytes;
};

} // namespace

static constexpr unsigned kMaxSharedBytes = 99 << 10;

static std::mutex mutex;
static GlobalMemory memory;
static std::map<uint64_t, std::vector<uint8_t>> pinned;
static Context primaryContext;
static int captures;
static Counts counts;
static thread_local std::vector<Context *> contexts;
static thread_local std::string lastProblem;

static Result refuse(Result result, std::string problem) {
  lastProblem = std::move(problem);
  return result;
}

/// Runs `body` under the lock, if a context is current.
template <typename Body>
static Result inContext(Body body) {
  std::scoped_lock lock(mutex);
  return contexts.empty() ? refuse(InvalidContext, "no context is current")
                          : body();
}

/// The same, for what a capture forbids.
template <typename Body>
static Result synchronously(Body body) {
  return inContext([&] {
    return captures > 0
               ? refuse(CaptureUnsupported, "a stream is being captured")
               : body();
  });
}

static Result copy(void *to, const void *from, size_t size) {
  if (!to || !from)
    return refuse(InvalidValue, "the copy is out of bounds");
  std::memmove(to, from, size);
  return Success;
}

static Result run(const Launch &launch) {
  ++counts.launches;
  std::string fault = runLaunch(launch, memory);
  return fault.empty() ? Success : refuse(IllegalAddress, fault);
}

/// Runs `work` at once, or adds it to the stream's capture.
static Result enqueue(Stream *stream, std::function<Result()> work) {
  if (stream && stream->capture) {
    stream->capture->push_back(std::move(work));
    return Success;
  }
  if (!stream && captures > 0)
    return refuse(CaptureUnsupported,
                  "the default stream would wait for a capture");
  return work();
}

/// Of the device's memory, or else of the host's that the driver gave out.
static uint8_t *findAny(uint64_t address, size_t size) {
  auto after = pinned.upper_bound(address);
  if (after != pinned.begin())
    if (auto &[start, bytes] = *std::prev(after);
        address - start + size <= bytes.size())
      return bytes.data() + (address - start);
  return memory.find(address, size);
}

template <typename T>
static Result give(T *place, T value) {
  *place = value;
  return Success;
}

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#pragma GCC visibility push(default)
extern "C" {

/// Not the driver's: gives the counts since its last call.
void qfuse_simulator_count(Counts *since) {
  std::scoped_lock lock(mutex);
  *since = std::exchange(counts, {});
  if (memory.traffic)
    for (auto [allocation, bytes] : *memory.traffic)
      since->bytes = std::max(since->bytes, bytes);
  memory.traffic.emplace();
}

Result cuInit(unsigned) { return Success; }
Result cuDriverGetVersion(int *version) { return give(version, 12000); }
Result cuGetErrorString(Result, const char **text) {
  return give(text, lastProblem.c_str());
}

Result cuDeviceGet(int *device, int ordinal) {
  return ordinal == 0 ? give(device, 0)
                      : refuse(InvalidDevice, "there is one device");
}
Result cuDeviceGetName(char *name, int size, int) {
  snprintf(name, size, "qfuse's simulator (software)");
  return Success;
}
Result cuDeviceGetAttribute(int *value, int attribute, int) {
  constexpr int kMajor = 75, kMinor = 76;
  if (attribute != kMajor && attribute != kMinor)
    return refuse(InvalidValue, "that attribute is not simulated");
  return give(value, attribute == kMajor ? 9 : 0);
}

Result cuDevicePrimaryCtxRetain(Context **context, int) {
  return give(context, &primaryContext);
}
Result cuDevicePrimaryCtxRelease_v2(int) { return Success; }
Result cuCtxPushCurrent_v2(Context *context) {
  contexts.push_back(context);
  return Success;
}
Result cuCtxCreate_v2(Context **context, unsigned, int) {
  return cuCtxPushCurrent_v2(*context = new Context);
}
Result cuCtxGetCurrent(Context **context) {
  return give(context, contexts.empty() ? nullptr : contexts.back());
}
Result cuCtxPopCurrent_v2(Context **context) {
  return inContext([&] {
    *context = contexts.back();
    contexts.pop_back();
    return Success;
  });
}
Result cuCtxGetDevice(int *device) {
  return inContext([&] { return give(device, 0); });
}
Result cuCtxSynchronize() {
  return synchronously([] { return Success; });
}

Result cuModuleLoadData(Module **module, const void *image) {
  if (std::strncmp(static_cast<const char *>(image), ELFMAG, SELFMAG) != 0)
    return refuse(InvalidImage,
                  "the simulator runs no PTX; compile with --emulate");
  return synchronously([&] {
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof(header));
    auto size = ssize_t(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr));
    // While the file is open, no other library can have its path.
    int file = memfd_create("kernels", MFD_CLOEXEC);
    void *library =
        write(file, image, size) == size
            ? dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(),
                     RTLD_NOW)
            : nullptr;
    if (!library) {
      close(file);
      const char *problem = dlerror();
      return refuse(InvalidImage,
                    problem ? problem : "cannot write the kernels' library");
    }
    *static_cast<Hook *>(dlsym(library, kHookSymbol)) = execute;
    return give(module, new Module{file, library});
  });
}
Result cuModuleUnload(Module *module) {
  return synchronously([&] {
    dlclose(module->library);
    close(module->file);
    delete module;
    return Success;
  });
}
Result cuModuleGetFunction(Function **function, Module *module,
                           const char *name) {
  return inContext([&] {
    auto *kernel = static_cast<const Kernel *>(dlsym(module->library, name));
    if (!kernel)
      return refuse(NotFound, std::string("there is no kernel ") + name);
    module->functions.push_back({kernel, contexts.back()});
    return give(function, &module->functions.back());
  });
}
Result cuFuncSetAttribute(Function *function, int attribute, int value) {
  constexpr int kMaxDynamicSharedBytes = 8;
  if (attribute != kMaxDynamicSharedBytes || unsigned(value) > kMaxSharedBytes)
    return refuse(InvalidValue, "not every GPU has that much shared memory");
  return give(&function->maxSharedBytes, unsigned(value));
}

Result cuMemAlloc_v2(uint64_t *address, size_t size) {
  return synchronously([&] {
    ++counts.allocations;
    return give(address, memory.allocate(size));
  });
}
Result cuMemFree_v2(uint64_t address) {
  return synchronously([&] {
    return memory.free(address) ? Success
                                : refuse(InvalidValue, "that is no allocation");
  });
}
Result cuMemAllocHost_v2(void **address, size_t size) {
  return synchronously([&] {
    std::vector<uint8_t> bytes(size, 0xff);
    *address = bytes.data();
    pinned[reinterpret_cast<uintptr_t>(*address)] = std::move(bytes);
    return Success;
  });
}
Result cuMemFreeHost(void *address) {
  return synchronously([&] {
    return pinned.erase(reinterpret_cast<uintptr_t>(address))
               ? Success
               : refuse(InvalidValue, "that is no allocation");
  });
}
Result cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, Stream *stream) {
  return inContext([&] {
    return enqueue(stream, [=] {
      return copy(findAny(to, size), findAny(from, size), size);
    });
  });
}
Result cuMemAllocAsync(uint64_t *address, size_t size, Stream *) {
  return inContext([&] { return give(address, memory.allocate(size)); });
}
/// What a capture allocates belongs to its graph.
Result cuMemFreeAsync(uint64_t address, Stream *stream) {
  return inContext([&] {
    return (stream && stream->capture) || memory.free(address)
               ? Success
               : refuse(InvalidValue, "that is no allocation");
  });
}
Result cuMemGetInfo_v2(size_t *free, size_t *total) {
  *total = size_t(80) << 30;
  return inContext([&] { return give(free, *total - memory.bytesInUse()); });
}
Result cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) {
  return synchronously([&] { return copy(memory.find(to, size), from, size); });
}
Result cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) {
  return synchronously([&] { return copy(to, memory.find(from, size), size); });
}

Result cuLaunchKernel(Function *function, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, Stream *stream,
                      void **arguments, void **) {
  return inContext([&] {
    const Kernel &kernel = *function->kernel;
    if (function->context != contexts.back())
      return refuse(InvalidContext, "the function is of another context");
    if (gridX == 0 || gridX % kernel.clusterSize != 0 ||
        gridY * gridZ * blockY * blockZ != 1 || blockX % 32 != 0 ||
        blockX > kernel.maxThreads || sharedBytes > function->maxSharedBytes)
      return refuse(InvalidValue,
                    "the grid, the block or its shared memory is out of range");
    Launch launch{&kernel, gridX, blockX, sharedBytes};
    for (void *argument : std::span(arguments, kernel.arguments))
      std::memcpy(&launch.arguments.emplace_back(), argument, sizeof(uint64_t));
    return enqueue(stream, [launch] { return run(launch); });
  });
}

Result cuStreamCreate(Stream **stream, unsigned) {
  return give(stream, new Stream);
}
Result cuStreamDestroy_v2(Stream *stream) {
  delete stream;
  return Success;
}
Result cuStreamSynchronize(Stream *) { return cuCtxSynchronize(); }
Result cuStreamBeginCapture_v2(Stream *stream, int) {
  return inContext([&] {
    ++captures;
    return give(&stream->capture, new Graph);
  });
}
Result cuStreamEndCapture(Stream *stream, Graph **graph) {
  return inContext([&] {
    --captures;
    return give(graph, std::exchange(stream->capture, nullptr));
  });
}
Result cuGraphInstantiateWithFlags(Graph **ready, Graph *graph, uint64_t) {
  return give(ready, new Graph(*graph));
}
Result cuGraphDestroy(Graph *graph) {
  delete graph;
  return Success;
}
Result cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }
Result cuGraphLaunch(Graph *graph, Stream *) {
  return synchronously([&] {
    ++counts.graphs;
    for (const auto &work : *graph)
      if (Result result = work())
        return result;
    return Success;
  });
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
