/* Prints what must be the same on every system, for two modules with a layer
 * "w" of 300 x 224. */

#undef NDEBUG
#include "model.h"
#include "other.h"

#include <assert.h>
#include <stdio.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

enum { N = 300, K = 224, Rows = 64 };
static float x[Rows * K], y[Rows * N];

static void *reportError(void *unused) {
  puts(*qfuse_last_error() ? qfuse_last_error() : "this thread has no error");
  return unused;
}

static void reportFromAnotherThread(void) {
#ifdef _WIN32
  WaitForSingleObject(
      CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)reportError, NULL, 0, NULL),
      INFINITE);
#else
  pthread_t thread;
  pthread_create(&thread, NULL, reportError, NULL);
  pthread_join(thread, NULL);
#endif
}

static void printDigests(const qfuse_module *module, const char *path) {
  qfuse_options options = qfuse_default_options();
  options.threads = 3;
  qfuse_model *model = NULL;
  assert(qfuse_model_open(module, path, &options, &model) == QFUSE_OK);
  for (int rows = 1; rows <= Rows; rows *= 4) {
    uint32_t digest = 0;
    for (int call = 0; call < 100; ++call) {
      assert(qfuse_linear(model, "w", x, rows, y) == QFUSE_OK);
      for (size_t byte = 0; byte < sizeof(float) * N * rows; ++byte)
        digest = digest * 31 + ((const uint8_t *)y)[byte];
    }
    assert(digest != 0);
    printf("%d rows: digest %08x\n", rows, digest);
  }
  qfuse_model_close(model);
}

int main(void) {
  for (int index = 0; index < Rows * K; ++index)
    x[index] = (float)(index * 37 % 101 - 50);
  qfuse_model *model = NULL;
  assert(qfuse_model_open(&model_module, ".", NULL, &model) ==
         QFUSE_CANNOT_READ);
  assert(qfuse_model_open(&model_module, "\xff", NULL, &model) ==
         QFUSE_CANNOT_READ);
  assert(qfuse_model_open(&model_module, "other.qfw", NULL, &model) ==
         QFUSE_BAD_WEIGHTS);
  assert(qfuse_model_open(&other_module, "other.qfw", NULL, &model) ==
         QFUSE_OK);
  qfuse_model_close(model);
  assert(qfuse_model_open(&other_module, "不在.qfw", NULL, &model) ==
         QFUSE_CANNOT_READ);
  reportError(NULL);
  reportFromAnotherThread();
  printDigests(&model_module, "重み-é.qfw");
  printDigests(&other_module, "other.qfw");
  return 0;
}
