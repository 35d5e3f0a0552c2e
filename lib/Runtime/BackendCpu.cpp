//===- BackendCpu.cpp - Running layers on the CPU -------------------------===//

#include "qfuse/ABI/Cpu.h"
#include "qfuse/Runtime/Backend.h"
#include "qfuse/Runtime/Pool.h"

namespace qfuse::runtime {

static constexpr size_t kPageBytes = 4096;

/// Lives at the start of its own pages; the workspace follows it.
struct Backend {
  Pages memory;
  Weights *weights;
  const Variant *variant;
  /// Guards the workspace and the pool.
  Signal turn;
  Pool pool;
};
static_assert(sizeof(Backend) <= kPageBytes);

static qfuse_status chooseVariant(const char *wanted, const Variant *&chosen) {
  const Variant *least = nullptr;
  for (int64_t index = 0; index < qfuse_tables.variantCount; ++index) {
    chosen = &qfuse_tables.variants[index];
    if (wanted && __builtin_strcmp(wanted, chosen->name) != 0)
      continue;
    if (enableCpuFeatures(uint32_t(chosen->requiredFeatures)))
      return QFUSE_OK;
    least = chosen;
  }
  if (!least && wanted && wanted[0] == ':')
    return fail(QFUSE_INVALID_ARGUMENT,
                "a device was chosen, but this object is for a CPU");
  if (!least)
    return fail(QFUSE_INVALID_ARGUMENT, "this object has no variant '", wanted,
                "'");
  bool isRefused = (least->requiredFeatures & ~detectCpuFeatures()) == 0;
  return fail(QFUSE_UNSUPPORTED_CPU,
              isRefused ? "the operating system does not let this process run "
                        : "this CPU cannot run ",
              least->name, " code; compile for a lower --target");
}

qfuse_status openBackend(const qfuse_options &options, Weights &weights,
                         Backend *&backend) {
  const Variant *variant = nullptr;
  if (qfuse_status status = chooseVariant(options.variant, variant))
    return status;
  Pages memory = allocatePages(kPageBytes + variant->workspaceBytes);
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  backend = reinterpret_cast<Backend *>(memory.data);
  *backend = {memory, &weights, variant};
  backend->pool.weights = &weights;
  if (!backend->pool.start(options, variant->scratchBytes))
    return fail(QFUSE_NO_RESOURCES, "out of memory or threads");
  return QFUSE_OK;
}

void closeBackend(Backend &backend) {
  backend.pool.stop();
  releasePages(backend.memory);
}

const char *nameBackend(const Backend &backend) {
  return backend.variant->name;
}

int64_t countDeviceBytes(const Backend &) { return 0; }
const char *nameDevice(const Backend &) { return nullptr; }

qfuse_status allocateContent(Backend &, int64_t count, int64_t unitBytes,
                             Pages &content) {
  content = allocatePages(count * unitBytes);
  return content.data ? QFUSE_OK
                      : fail(QFUSE_NO_RESOURCES, "no memory for a cache of ",
                             Number(count * unitBytes).text(), " bytes");
}

void releaseContent(Backend &, Pages content) { releasePages(content); }

qfuse_status copyContent(Backend &, uint8_t *to, const uint8_t *from,
                         int64_t size) {
  __builtin_memcpy(to, from, size);
  return QFUSE_OK;
}

qfuse_status warmUp(Backend &backend, int64_t rows) {
  const LayerIndex &index = backend.weights->index;
  qfuse_status status = QFUSE_OK;
  auto [k, n] = index.findWidest();
  Pages memory = allocatePages(4 * rows * (k + n) + 1);
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "out of memory");
  auto *x = reinterpret_cast<float *>(memory.data);
  for (int64_t layer = 0; status == QFUSE_OK && layer < index.count; ++layer)
    status = runLinear(backend, index.layers[layer], x, rows, x + rows * k);
  releasePages(memory);
  return status;
}

qfuse_status runLinear(Backend &backend, const LayerIndex::Layer &layer,
                       const float *x, int64_t rows, float *y) {
  const LayerRun &run = *layer.run;
  const uint8_t *start = backend.weights->data + layer.offset;
  uint8_t *work = backend.memory.data + kPageBytes;
  MemRef<const uint8_t, 1> weights = {start, start, 0, {run.stride}, {1}};
  MemRef<const float, 2> input = {x, x, 0, {rows, run.k}, {run.k, 1}};
  MemRef<float, 2> output = {y, y, 0, {rows, run.n}, {run.n, 1}};
  MemRef<uint8_t, 1> workspace = {
      work, work, 0, {backend.variant->workspaceBytes}, {1}};
  Lock lock(backend.turn);
  backend.pool.moveTo(lock.process);
  if (!backend.weights->check(layer.offset, backend.pool))
    return backend.weights->takeDamage();
  backend.variant->linears[run.kernel](&backend.pool, &weights, &input, &output,
                                       &workspace);
  return QFUSE_OK;
}

// NOLINTNEXTLINE(readability-identifier-naming): kCheckWeightsSymbol.
extern "C" [[gnu::noinline]] void qfuse_check_weights(Pool *pool,
                                                      const uint8_t *start) {
  if (!pool->weights->check(start - pool->weights->data, *pool))
    pool->cancellation.hasHappened = true;
}

qfuse_status runEntry(Backend &backend, const EntryCall &call,
                      Bindings &bindings) {
  const EntryCode &code = backend.variant->entries[call.entry];
  int64_t chunks = call.rows > 0 ? (call.rows - 1) / kChunkRows + 1 : 1,
          size = 0;
  bool overflows = __builtin_mul_overflow(chunks, code.workspaceBytes, &size) ||
                   __builtin_add_overflow(size, call.moreBytes, &size);
  Pages extra;
  if (overflows || size > backend.variant->workspaceBytes) {
    extra = overflows ? Pages() : allocatePages(size);
    if (!extra.data)
      return fail(QFUSE_NO_RESOURCES, call.caller, ": no memory for ",
                  Number(overflows ? INT64_MAX : size).text(),
                  " bytes of workspace");
  }
  bindings[kWeights] = {backend.weights->data};
  bindings[kWorkspace] = {extra.data ? extra.data
                                     : backend.memory.data + kPageBytes};

  Lock lock(backend.turn);
  backend.pool.moveTo(lock.process);
  backend.pool.cancellation = {call.cancel, call.cancelContext};
  code.function(&backend.pool, &bindings);
  bool isCancelled = backend.pool.cancellation.hasHappened;
  backend.pool.cancellation = {};
  releasePages(extra);
  if (qfuse_status status = backend.weights->takeDamage())
    return status;
  return isCancelled ? fail(QFUSE_CANCELLED, call.caller, " was cancelled")
                     : QFUSE_OK;
}

qfuse_status runLinearOnDevice(Backend &backend, const LayerIndex::Layer &,
                               const void *, int64_t, void *, void *) {
  return fail(QFUSE_INVALID_ARGUMENT, "qfuse_linear_device: this model is for ",
              backend.variant->name, ", which is no GPU");
}

} // namespace qfuse::runtime
