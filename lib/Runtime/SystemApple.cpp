//===- SystemApple.cpp - The runtime on macOS -----------------------------===//
//
// Waiting on an address became public in macOS 14.4, which sets our minimum.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Apple.h"
#include "qfuse/Runtime/Posix.h"
#include "qfuse/Runtime/System.h"

// NOLINTBEGIN(clang-diagnostic-reserved-*, readability-identifier-naming)
extern "C" {
int *__error();
int sysctlbyname(const char *name, void *value, size_t *size, void *newValue,
                 size_t newSize);
int os_sync_wait_on_address(const void *address, uint64_t value, size_t size,
                            uint32_t flags);
int os_sync_wake_by_address_all(const void *address, size_t size,
                                uint32_t flags);
}
// NOLINTEND(clang-diagnostic-reserved-*, readability-identifier-naming)

namespace qfuse::runtime {

const int posix::kCloseOnExec = 0x1000000, posix::kCreateNew = 0xA00,
          posix::kNonBlocking = 4, posix::kAnonymous = 0x1000;

int posix::getErrno() { return *__error(); }

int32_t readSysctl(const char *name) {
  int32_t value = 0;
  size_t size = sizeof(value);
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

void sleepWhile(const uint32_t &word, uint32_t value) {
  os_sync_wait_on_address(&word, value, sizeof(word), /*flags=*/0);
}

void wakeAll(const uint32_t &word) {
  os_sync_wake_by_address_all(&word, sizeof(word), /*flags=*/0);
}

} // namespace qfuse::runtime
