//===- SystemWasm.cpp - The runtime in a browser --------------------------===//
//
// Module.js gives the imports. Only the thread that calls the API allocates,
// and there are no files. This also stands in for libc and for Topology.h.
//
//===----------------------------------------------------------------------===//

#include "qfuse/ABI/Cpu.h"
#include "qfuse/Runtime/Pool.h"

using namespace qfuse::runtime;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[clang::import_name("count_cpus")]] int32_t qfuse_wasm_count_cpus();
[[clang::import_name("get_time")]] void qfuse_wasm_get_time(LocalTime *now);
/// Has a worker call qfuse_wasm_run_thread, on a stack of its own.
[[clang::import_name("start_thread")]] bool
qfuse_wasm_start_thread(Thread *thread);

[[gnu::weak]] void qfuse_wasm_run_thread(Thread *thread) {
  thread->main(thread->argument);
  auto &isDone = reinterpret_cast<uint32_t &>(thread->handle);
  __atomic_store_n(&isDone, 1, __ATOMIC_RELEASE);
  wakeAll(isDone);
}

[[gnu::weak]] void *qfuse_wasm_allocate(size_t size) {
  return allocatePages(size).data;
}

[[gnu::weak]] void qfuse_wasm_release(uint8_t *data, size_t size) {
  releasePages({data, size});
}

// Calls of these may appear only once code is generated, so they must be kept.
[[gnu::weak]] __uint128_t __multi3(__uint128_t a, __uint128_t b) { // NOLINT
  __uint128_t product = 0;
  // Volatile, or LLVM would see a product here, and call this function.
  for (volatile int bit = 127; bit >= 0; bit = bit - 1, b <<= 1)
    product = (product << 1) + (b >> 127 ? a : 0);
  return product;
}

[[gnu::weak]] float fmaxf(float a, float b) {
  return __builtin_isnan(a) || a < b ? b : a;
}

[[gnu::weak]] float fminf(float a, float b) {
  return __builtin_isnan(a) || a > b ? b : a;
}

[[gnu::weak]] float fmaf(float a, float b, float c) {
  return float(double(a) * b + c);
}

[[gnu::weak]] size_t strlen(const char *text) {
  size_t size = 0;
  while (text[size])
    ++size;
  return size;
}

[[gnu::weak]] int strcmp(const char *a, const char *b) {
  for (; *a && *a == *b; ++a)
    ++b;
  return uint8_t(*a) - uint8_t(*b);
}

[[gnu::weak]] int memcmp(const void *a, const void *b, size_t size) {
  for (size_t at = 0; at < size; ++at)
    if (int order = static_cast<const uint8_t *>(a)[at] -
                    static_cast<const uint8_t *>(b)[at])
      return order;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)

namespace qfuse::runtime {

/// A module's memory never shrinks, so what is released goes into a list, in
/// the order of its addresses.
struct Hole {
  size_t size;
  Hole *next;
  uint8_t *end() { return reinterpret_cast<uint8_t *>(this) + size; }
};
static Hole *holes = nullptr;
static constexpr uint64_t kWasmPageBytes = 65536;

static uint64_t roundToPages(uint64_t size) {
  return (size + kWasmPageBytes - 1) / kWasmPageBytes * kWasmPageBytes;
}

Pages allocatePages(uint64_t size) {
  uint64_t whole = roundToPages(size);
  if (whole == 0 || whole > SIZE_MAX)
    return {};
  for (Hole **link = &holes; *link; link = &(*link)->next) {
    Hole &hole = **link;
    if (hole.size < whole)
      continue;
    hole.size -= whole;
    if (hole.size == 0)
      *link = hole.next;
    return {static_cast<uint8_t *>(__builtin_memset(hole.end(), 0, whole)),
            size_t(size)};
  }
  size_t page = __builtin_wasm_memory_grow(0, whole / kWasmPageBytes);
  if (page == SIZE_MAX)
    return {};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): memory is numbered from 0.
  return {reinterpret_cast<uint8_t *>(size_t(page * kWasmPageBytes)),
          size_t(size)};
}

void releasePages(Pages pages) {
  if (!pages.data)
    return;
  auto *fresh = reinterpret_cast<Hole *>(pages.data);
  Hole **link = &holes;
  while (*link && *link < fresh)
    link = &(*link)->next;
  *fresh = {size_t(roundToPages(pages.size)), *link};
  *link = fresh;
  for (Hole *hole = holes; hole; hole = hole->next)
    while (hole->next && hole->end() == reinterpret_cast<uint8_t *>(hole->next))
      *hole = {hole->size + hole->next->size, hole->next->next};
}

static constexpr char kNoFiles[] = "WebAssembly has no files";

const char *mapFile(const char *, Pages &) { return kNoFiles; }
bool isVacant(const char *) { return true; }
const char *createFile(const char *, File &) { return kNoFiles; }
const char *writeFile(File, const uint8_t *, int32_t) { return kNoFiles; }
const char *closeFile(File) { return kNoFiles; }
const char *renameFile(const char *, const char *) { return kNoFiles; }
void removeFile(const char *) {}

bool startThread(Thread &thread) { return qfuse_wasm_start_thread(&thread); }

void joinThread(Thread &thread) {
  auto &isDone = reinterpret_cast<uint32_t &>(thread.handle);
  while (!__atomic_load_n(&isDone, __ATOMIC_ACQUIRE))
    sleepWhile(isDone, 0);
}

int64_t getProcessId() { return 1; }

LocalTime getLocalTime() {
  LocalTime now = {};
  qfuse_wasm_get_time(&now);
  return now;
}

static int *asWord(const uint32_t &word) {
  return reinterpret_cast<int *>(const_cast<uint32_t *>(&word));
}

void sleepWhile(const uint32_t &word, uint32_t value) {
  __builtin_wasm_memory_atomic_wait32(asWord(word), int(value), /*timeout=*/-1);
}

void wakeAll(const uint32_t &word) {
  __builtin_wasm_memory_atomic_notify(asWord(word), INT32_MAX);
}

/// Each variant is a module of its own, and the engine refuses one that it
/// cannot run.
uint32_t detectCpuFeatures() { return 0; }

void describeMachine(Topology &topology) {
  topology.nodes[topology.nodeCount++].cores = topology.cpus =
      qfuse_wasm_count_cpus();
}

int32_t findCurrentNode() { return 0; }
void bindThread(const Node &) {}
void movePages(const uint8_t *, const uint8_t *, const Node &) {}

} // namespace qfuse::runtime
