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

void sleepWhile(const uint32_t &word, uint32_t value) {
  syscall(kFutex, &word, kWaitPrivate, long(value), nullptr);
}

void wakeAll(const uint32_t &word) {
  syscall(kFutex, &word, kWakePrivate, long(INT32_MAX));
}

} // namespace qfuse::runtime
