/* Claims 64 CPUs, so that a model starts all the threads that a test wants. */

#include <stddef.h>
#include <string.h>

// NOLINTNEXTLINE(readability-identifier-naming): it replaces the C library's.
int sched_getaffinity(int thread, size_t size, void *mask) {
  (void)thread;
  memset(mask, 0, size);
  memset(mask, -1, 8);
  return 0;
}
