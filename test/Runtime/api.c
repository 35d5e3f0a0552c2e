// RUN: rm -rf %t
// RUN: qfuse compile %root/test/Formats/Inputs/mlx.json --model none \
// RUN:   --layer 'experts.{0..2,10}.w=300x96+bias' --layer head=5x7 \
// RUN:   --target %family --random-weights 1 -o %t/model.o
// RUN: %cc %s %S/Inputs/many-cpus.c -I %t %t/model.o -lm -lpthread -o %t/run
// RUN: %t/run %t/model.qfw

#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 300, K = 96, Rows = 20, Callers = 4 };
static float x[Rows * K], expected[Rows * N];
static const char *path;

static int failedWith(qfuse_status status, qfuse_status wanted,
                      const char *text) {
  return status == wanted && strstr(qfuse_last_error(), text) != NULL;
}

static qfuse_model *openWith(qfuse_options options) {
  qfuse_model *model = NULL;
  assert(qfuse_model_open(&model_module, path, &options, &model) == QFUSE_OK);
  return model;
}

static void *expectSameProduct(void *model) {
  // One byte off, since any alignment must do.
  char input[sizeof(x) + 1], output[sizeof(expected) + 1];
  memcpy(input + 1, x, sizeof(x));
  for (int call = 0; call < 300; ++call) {
    memset(output, 0, sizeof(output));
    assert(qfuse_linear(model, "experts.10.w", (const void *)(input + 1), Rows,
                        (void *)(output + 1)) == QFUSE_OK);
    assert(memcmp(output + 1, (const char *)expected, sizeof(expected)) == 0);
  }
  return NULL;
}

static void *expectNoError(void *unused) {
  assert(qfuse_last_error()[0] == '\0');
  return unused;
}

static void checkLayers(qfuse_model *model) {
  qfuse_layer_info info = {.size = sizeof(info)};
  assert(qfuse_model_layer_count(model) == 5);
  assert(qfuse_model_layer(model, 3, &info) == QFUSE_OK);
  assert(strcmp(info.name, "experts.10.w") == 0 && info.n == N && info.k == K);
  assert(info.bits == 3 && info.group_size == 32);
  assert(qfuse_model_layer(model, 4, &info) == QFUSE_OK && info.bits == 0);
  assert(qfuse_model_layer(model, 5, &info) == QFUSE_NO_SUCH_LAYER);
  assert(failedWith(qfuse_linear(model, "experts.3.w", x, 1, expected),
                    QFUSE_NO_SUCH_LAYER, "'experts.3.w'"));
  assert(qfuse_linear(model, "head", NULL, 0, NULL) == QFUSE_OK);
  assert(qfuse_linear(model, "head", x, -1, expected) ==
         QFUSE_INVALID_ARGUMENT);
  assert(qfuse_linear(NULL, "head", x, 1, expected) == QFUSE_INVALID_ARGUMENT);
}

static void checkBadWeights(void) {
  static char bytes[1 << 20];
  FILE *file = fopen(path, "rb");
  assert(file);
  size_t size = fread(bytes, 1, sizeof(bytes), file);
  fclose(file);
  qfuse_model *model = NULL;
  assert(failedWith(qfuse_model_open(&model_module, "absent.qfw", NULL, &model),
                    QFUSE_CANNOT_READ, "absent.qfw: No such file"));
  assert(failedWith(
      qfuse_model_open_memory(&model_module, bytes, size - 1, NULL, &model),
      QFUSE_BAD_WEIGHTS, "truncated"));
  assert(
      failedWith(qfuse_model_open_memory(&model_module, bytes, 3, NULL, &model),
                 QFUSE_BAD_WEIGHTS, "not a qfuse weights file"));
  assert(failedWith(qfuse_model_open(&model_module, ".", NULL, &model),
                    QFUSE_CANNOT_READ, "directory"));
  bytes[8] += 1;
  assert(failedWith(
      qfuse_model_open_memory(&model_module, bytes, size, NULL, &model),
      QFUSE_BAD_WEIGHTS, "another release"));
  assert(model == NULL);
}

static void checkFork(qfuse_options options) {
  qfuse_model *model = openWith(options);
  if (fork() == 0) {
    expectSameProduct(model);
    qfuse_model_close(model);
    _exit(0);
  }
  int status = -1;
  wait(&status);
  assert(status == 0);
  qfuse_model_close(model);
}

static void runBackwards(void *calls, void (*work)(void *, int32_t),
                         void *argument, int32_t count) {
  ++*(int *)calls;
  while (count-- > 0)
    work(argument, count);
}

int main(int argc, char **argv) {
  path = argv[argc - 1];
  for (int index = 0; index < Rows * K; ++index)
    x[index] = (float)(index * 37 % 101 - 50);
  checkBadWeights();
  pthread_t callers[Callers];
  pthread_create(&callers[0], NULL, expectNoError, NULL);
  pthread_join(callers[0], NULL);

  qfuse_options options = qfuse_default_options();
  options.threads = 1;
  qfuse_model *model = openWith(options);
  checkLayers(model);
  assert(qfuse_linear(model, "experts.10.w", x, Rows, expected) == QFUSE_OK);
  qfuse_model_close(model);

  // More threads than cores, on both sides of the API.
  options.threads = 5;
  model = openWith(options);
  for (int index = 0; index < Callers; ++index)
    pthread_create(&callers[index], NULL, expectSameProduct, model);
  for (int index = 0; index < Callers; ++index)
    pthread_join(callers[index], NULL);
  qfuse_model_close(model);
  checkFork(options);

  int calls = 0;
  options.parallel_for = runBackwards;
  options.parallel_for_context = &calls;
  model = openWith(options);
  expectSameProduct(model);
  assert(calls > 0);
  qfuse_model_close(model);

  // A caller from a release that has no such option gets its default.
  options.variant = "z80";
  assert(failedWith(qfuse_model_open(&model_module, path, &options, &model),
                    QFUSE_INVALID_ARGUMENT, "no variant 'z80'"));
  options.size = offsetof(qfuse_options, variant);
  qfuse_model_close(openWith(options));
  return 0;
}
