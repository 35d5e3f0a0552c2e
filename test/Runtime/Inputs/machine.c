/* Stands in for Linux, so that a model finds the machine that the folder
 * $MACHINE describes. It prints the threads that start, their CPUs, and where
 * weights are moved. */

#define _GNU_SOURCE // NOLINT
#include "model.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static const char *weights;

// NOLINTBEGIN(*-reserved-*, readability-identifier-naming)
int __real_open(const char *path, int flags);
long __real_syscall(long number, long, long, long, long, long, long);
__typeof__(mmap) __real_mmap;
__typeof__(pthread_create) __real_pthread_create;

int __wrap_open(const char *path, int flags) {
  char own[4096];
  snprintf(own, sizeof(own), "%s%s", getenv("MACHINE"), path);
  int isSystem =
      strstr(path, "/sys/") == path || strstr(path, "/proc/") == path;
  return __real_open(isSystem ? own : path, flags);
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags,
                  int file, off_t offset) {
  void *pages = __real_mmap(address, size, protection, flags, file, offset);
  if (file >= 0)
    weights = pages;
  return pages;
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*main)(void *), void *argument) {
  puts("thread");
  return __real_pthread_create(thread, attributes, main, argument);
}

/* $CPUS has a 1 for each CPU that the process may use. */
int __wrap_sched_getaffinity(pid_t thread, size_t size, cpu_set_t *set) {
  const char *cpus = getenv("CPUS");
  assert(thread == 0 && cpus);
  CPU_ZERO_S(size, set);
  for (size_t cpu = 0; cpus[cpu]; ++cpu)
    if (cpus[cpu] == '1')
      CPU_SET_S(cpu, size, set);
  return 0;
}

int __wrap_sched_setaffinity(pid_t thread, size_t size, const uint64_t *set) {
  assert(thread == 0 && size >= sizeof(*set));
  printf("bind %llu\n", (unsigned long long)*set);
  return 0;
}

/* The caller runs on the node 1. */
long __wrap_syscall(long number, long a, void *b, long c, const uint64_t *d,
                    long e, long f) {
  if (number == SYS_getcpu)
    *(unsigned *)b = 1;
  else if (number == SYS_mbind && d)
    printf("move %ld %ld %d\n", a - (long)weights, (long)b,
           __builtin_ctzll(*d));
  else if (number != SYS_mbind)
    return __real_syscall(number, a, (long)b, c, (long)d, e, f);
  return 0;
}
// NOLINTEND(*-reserved-*, readability-identifier-naming)

/* usage: machine WEIGHTS THREADS */
int main(int argc, char **argv) {
  assert(argc == 3);
  qfuse_options options = qfuse_default_options();
  options.threads = (int32_t)strtol(argv[2], NULL, 10);
  qfuse_model *model = NULL;
  qfuse_context *context = NULL;
  assert(!qfuse_model_open(&model_module, argv[1], &options, &model));
  assert(!qfuse_context_create(model, 32, &context));
  static float logits[1024];
  const int32_t tokens[] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2};
  assert(!qfuse_eval(context, tokens, 17, logits));
  assert(!qfuse_eval(context, tokens, 1, logits));
  for (int token = 0; token < 1024; ++token)
    printf("logit %a\n", logits[token]);
  qfuse_context_destroy(context);
  qfuse_model_close(model);
  return 0;
}
