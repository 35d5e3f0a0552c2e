//===- SystemLinux.cpp - The runtime on Linux and Android -----------------===//
//
// Waiting goes straight to futexes: they need no set-up, and glibc versions
// its condition variables in a way that a linker without libc cannot follow.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Posix.h"
#include "qfuse/Runtime/System.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int sched_getaffinity(int process, size_t size, uint64_t *mask);
long syscall(long number, ...);
#ifdef __ANDROID__
int *locateErrno() asm("__errno");
#else
int *locateErrno() asm("__errno_location");
#endif
}
// NOLINTEND(readability-identifier-naming)

namespace qfuse::runtime {

const int posix::kCloseOnExec = 0x80000, posix::kCreateNew = 0xC0,
          posix::kNonBlocking = 0x800, posix::kAnonymous = 0x20;

#ifdef __x86_64__
static constexpr long kFutex = 202;
#else
static constexpr long kFutex = 98;
#endif
static constexpr long kWaitPrivate = 128, kWakePrivate = 129;

int posix::getErrno() { return *locateErrno(); }

/// The number in word `place` of a file; 0 if that word is "max" or -1, or
/// there is no file.
static int64_t readNumber(const char *path, int place) {
  char text[48];
  posix::readText(path, text, sizeof(text));
  const char *next = text;
  for (; place > 0 && *next; ++next)
    place -= *next == ' ';
  int64_t number = 0;
  for (; *next >= '0' && *next <= '9'; ++next)
    number = 10 * number + (*next - '0');
  return number;
}

/// The CPUs' worth of time that a container may use, by either version of
/// cgroups; 0 for no limit.
static int64_t findQuota() {
  int64_t time = readNumber("/sys/fs/cgroup/cpu.max", 0);
  int64_t period = readNumber("/sys/fs/cgroup/cpu.max", 1);
  if (period == 0) {
    time = readNumber("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
    period = readNumber("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
  }
  return period == 0 ? 0 : (time + period - 1) / period;
}

int32_t countCpus() {
  uint64_t mask[64] = {};
  int32_t count = 0;
  if (sched_getaffinity(0, sizeof(mask), mask) == 0)
    for (uint64_t word : mask)
      count += __builtin_popcountll(word);
  if (int64_t quota = findQuota(); quota > 0 && quota < count)
    return int32_t(quota);
  return count > 0 ? count : 1;
}

void sleepWhile(const uint32_t &word, uint32_t value) {
  syscall(kFutex, &word, kWaitPrivate, long(value), nullptr);
}

void wakeAll(const uint32_t &word) {
  syscall(kFutex, &word, kWakePrivate, long(INT32_MAX));
}

} // namespace qfuse::runtime
