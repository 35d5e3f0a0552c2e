/* Runs a whole model where memory, threads and stack are scarce, and in a child
 * that was forked in the middle of a call. Link with --wrap for each __wrap_.
 */

#define _GNU_SOURCE /* NOLINT(clang-diagnostic-reserved-*) */
#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { Tokens = 70, MaxVocabulary = 1024, Threads = 3, StackBytes = 64 << 10 };
static const char *path;
static int32_t tokens[Tokens];
static float expected[MaxVocabulary], logits[MaxVocabulary];
static int requestsUntilFailure = -1, mappings, threads;

/* NOLINTBEGIN(clang-diagnostic-reserved-*,readability-identifier-naming) */
__typeof__(mmap) __real_mmap;
__typeof__(munmap) __real_munmap;
__typeof__(pthread_create) __real_pthread_create;
__typeof__(pthread_join) __real_pthread_join;

void *__wrap_mmap(void *at, size_t size, int use, int flags, int file,
                  off_t offset) {
  errno = ENOMEM;
  if (requestsUntilFailure-- == 0)
    return MAP_FAILED;
  ++mappings;
  return __real_mmap(at, size, use, flags, file, offset);
}

int __wrap_munmap(void *at, size_t size) {
  --mappings;
  return __real_munmap(at, size);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *unused,
                          void *(*main)(void *), void *argument) {
  if (requestsUntilFailure-- == 0)
    return EAGAIN;
  ++threads;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, StackBytes);
  return __real_pthread_create(thread, &small, main, argument);
}

int __wrap_pthread_join(pthread_t thread, void **result) {
  --threads;
  return __real_pthread_join(thread, result);
}
/* NOLINTEND(clang-diagnostic-reserved-*,readability-identifier-naming) */

static qfuse_status openModel(qfuse_model **model) {
  qfuse_options options = qfuse_default_options();
  options.threads = Threads;
  return qfuse_model_open(&model_module, path, &options, model);
}

static qfuse_status evaluate(qfuse_model *model, float *result,
                             int (*cancel)(void *)) {
  qfuse_context *context = NULL;
  qfuse_batch batch = qfuse_default_batch();
  batch.tokens = tokens, batch.count = Tokens - 1, batch.cancel = cancel;
  qfuse_status status = qfuse_context_create(model, Tokens, &context);
  status = status ? status : qfuse_eval_batch(context, &batch);
  status = status ? status : qfuse_eval(context, tokens, 1, result);
  qfuse_context_destroy(context);
  return status;
}

static int isAsExpected(void) {
  return memcmp((char *)logits, (char *)expected, sizeof(logits)) == 0;
}

/* Fails the first request, then the second, until all have had their turn. */
static void checkEachFailure(void) {
  for (int failing = 0;; ++failing) {
    qfuse_model *model = NULL;
    requestsUntilFailure = failing;
    qfuse_status status = openModel(&model);
    assert((status == QFUSE_OK) == (model != NULL));
    status = status ? status : evaluate(model, logits, NULL);
    qfuse_model_close(model);
    assert(mappings == 0 && threads == 0);
    if (requestsUntilFailure >= 0) {
      assert(status == QFUSE_OK && isAsExpected() && failing > Threads);
      break;
    }
    assert(status == (failing ? QFUSE_NO_RESOURCES : QFUSE_CANNOT_READ));
  }
  requestsUntilFailure = -1;
}

static sem_t isInside, mayLeave;
static int holdOnce(void *unused) {
  static int calls;
  if (++calls == 3) {
    sem_post(&isInside);
    sem_wait(&mayLeave);
  }
  return 0;
}

static void *callAndHold(void *model) {
  assert(evaluate(model, logits, holdOnce) == QFUSE_OK && isAsExpected());
  return NULL;
}

static int countContextRequests(qfuse_model *model) {
  qfuse_context *context = NULL;
  requestsUntilFailure = 100;
  assert(qfuse_context_create(model, Tokens, &context) == QFUSE_OK);
  qfuse_context_destroy(context);
  return 100 - requestsUntilFailure;
}

static void checkForkInCall(qfuse_model *model) {
  pthread_t caller;
  sem_init(&isInside, 0, 0);
  sem_init(&mayLeave, 0, 0);
  pthread_create(&caller, NULL, callAndHold, model);
  sem_wait(&isInside);
  for (int getsThreads = 0; getsThreads < 2; ++getsThreads) {
    if (fork() == 0) {
      alarm(60);
      threads = 0;
      requestsUntilFailure = getsThreads ? -1 : countContextRequests(model);
      memset(logits, 0, sizeof(logits));
      assert(evaluate(model, logits, NULL) == QFUSE_OK && isAsExpected());
      assert(threads == (getsThreads ? Threads - 1 : 0));
      qfuse_model_close(model);
      _exit(0);
    }
    int status = -1;
    wait(&status);
    assert(status == 0);
  }
  sem_post(&mayLeave);
  pthread_join(caller, NULL);
}

int main(int argc, char **argv) {
  path = argv[argc - 1];
  for (int index = 0; index < Tokens; ++index)
    tokens[index] = index % 7;
  qfuse_model *model = NULL;
  assert(openModel(&model) == QFUSE_OK);
  assert(evaluate(model, expected, NULL) == QFUSE_OK && expected[0] != 0);
  checkForkInCall(model);
  qfuse_model_close(model);
  checkEachFailure();
  return 0;
}
