//===- SystemLinux.cpp - The runtime on Linux -----------------------------===//
//
// Declares what it takes from libc, so that no sysroot is needed to build it.
// Waiting goes straight to futexes: they need no set-up, and glibc versions
// its condition variables in a way that a linker without libc cannot follow.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/System.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
int open(const char *path, int flags, ...);
int close(int descriptor);
int getpid();
long read(int descriptor, void *bytes, size_t size);
long lseek(int descriptor, long offset, int whence);
void *mmap(void *address, size_t size, int protection, int flags,
           int descriptor, long offset);
int munmap(void *address, size_t size);
int pthread_create(uintptr_t *thread, const void *attributes,
                   void *(*main)(void *), void *argument);
int pthread_join(uintptr_t thread, void **result);
int sched_getaffinity(int process, size_t size, uint64_t *mask);
long syscall(long number, ...);
int *__errno_location();
char *strerror(int error);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace qfuse::runtime {

static constexpr int kReadOnly = 0, kCloseOnExec = 0x80000, kSeekEnd = 2;
static constexpr int kRead = 1, kWrite = 2, kPrivate = 2, kAnonymous = 0x20;
static constexpr long kFutex = 202, kWaitPrivate = 128, kWakePrivate = 129;

static Pages map(size_t size, int protection, int flags, int descriptor) {
  void *data = mmap(nullptr, size, protection, kPrivate | flags, descriptor, 0);
  if (reinterpret_cast<intptr_t>(data) == -1)
    return {};
  return {static_cast<uint8_t *>(data), size};
}

Pages allocatePages(size_t size) {
  return map(size, kRead | kWrite, kAnonymous, -1);
}

const char *mapFile(const char *path, Pages &pages) {
  int descriptor = open(path, kReadOnly | kCloseOnExec);
  if (descriptor < 0)
    return strerror(*__errno_location());
  // A folder opens too, and only reading it says what is wrong.
  char first = 0;
  long size =
      read(descriptor, &first, 1) < 0 ? -1 : lseek(descriptor, 0, kSeekEnd);
  pages = size > 0 ? map(size, kRead, 0, descriptor) : Pages();
  const char *problem =
      pages.data || size == 0 ? nullptr : strerror(*__errno_location());
  close(descriptor);
  return problem;
}

void releasePages(Pages pages) {
  if (pages.data)
    munmap(pages.data, pages.size);
}

bool startThread(Thread &thread) {
  auto main = [](void *opaque) -> void * {
    auto *self = static_cast<Thread *>(opaque);
    self->main(self->argument);
    return nullptr;
  };
  return pthread_create(&thread.handle, nullptr, main, &thread) == 0;
}

void joinThread(Thread &thread) { pthread_join(thread.handle, nullptr); }

int64_t getProcessId() { return getpid(); }

int32_t countCpus() {
  uint64_t mask[64] = {};
  int32_t count = 0;
  if (sched_getaffinity(0, sizeof(mask), mask) == 0)
    for (uint64_t word : mask)
      count += __builtin_popcountll(word);
  return count > 0 ? count : 1;
}

void sleepWhile(const uint32_t &word, uint32_t value) {
  syscall(kFutex, &word, kWaitPrivate, long(value), nullptr);
}

void wakeAll(const uint32_t &word) {
  syscall(kFutex, &word, kWakePrivate, long(INT32_MAX));
}

} // namespace qfuse::runtime
