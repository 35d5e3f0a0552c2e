// The host's side of a CUDA object, against the stand-in driver. It links with
// a CPU's object in either order.

// RUN: rm -rf %t
// DEFINE: %{compile} = qfuse compile %root/test/Formats/Inputs/mlx.json \
// DEFINE:   --model none --layer w=40x96+bias --random-weights 1
// RUN: %{compile} --target cuda-sm90 --emulate -o %t/model.o
// RUN: %{compile} --target %baseline --activations f32 -o %t/other.o
// DEFINE: %{link} = %cc %s -I %t -o %t/run
// DEFINE: %{run} = -L %t -lqfuse-cuda-simulator -lm -lpthread -ldl && \
// DEFINE:   env LD_LIBRARY_PATH=%t %t/run %t/model.qfw %t/other.qfw
// RUN: %{link} %t/model.o %t/other.o %{run}
// RUN: %{link} %t/other.o %t/model.o %{run}

#undef NDEBUG
#include "model.h"
#include "other.h"

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuCtxGetCurrent(void **context);
int cuMemAlloc_v2(char **address, size_t size);
int cuMemGetInfo_v2(size_t *free, size_t *total);
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size);
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphLaunch(void *graph, void *stream);
// NOLINTEND(readability-identifier-naming)

enum { N = 40, K = 96, Rows = 5, Callers = 3 };
static float x[Rows * K], expected[Rows * N];

static void expectClose(const float *y) {
  double missed = 0, total = 0;
  for (int index = 0; index < Rows * N; ++index) {
    missed += pow(y[index] - expected[index], 2);
    total += pow(expected[index], 2);
  }
  assert(total > 0 && sqrt(missed / total) < 5e-3);
}

static void *callWithHostPointers(void *model) {
  float y[Rows * N] = {0};
  void *context = model;
  assert(qfuse_linear(model, "w", x, Rows, y) == QFUSE_OK);
  expectClose(y);
  assert(cuCtxGetCurrent(&context) == 0 && context == NULL);
  return NULL;
}

static size_t getFreeBytes(void) {
  size_t free = 0, total = 0;
  assert(cuMemGetInfo_v2(&free, &total) == 0);
  return free;
}

static void checkGraph(qfuse_model *model, char *input, char *output) {
  _Float16 halves[Rows * K], results[Rows * N];
  void *stream = NULL, *graph = NULL;
  assert(cuStreamCreate(&stream, 0) == 0 &&
         cuStreamBeginCapture_v2(stream, 0) == 0);
  assert(qfuse_linear_device(model, "w", input, Rows, output, stream) ==
         QFUSE_OK);
  float y[Rows * N];
  assert(qfuse_linear(model, "w", x, Rows, y) == QFUSE_DEVICE_ERROR);
  assert(cuStreamEndCapture(stream, &graph) == 0);

  // The input is there only now, so nothing can have run early.
  for (int index = 0; index < Rows * K; ++index)
    halves[index] = (_Float16)x[index];
  assert(cuMemcpyHtoD_v2(input, halves, sizeof(halves)) == 0);
  assert(cuGraphLaunch(graph, stream) == 0);
  assert(cuMemcpyDtoH_v2(results, output, sizeof(results)) == 0);
  for (int index = 0; index < Rows * N; ++index)
    y[index] = (float)results[index];
  expectClose(y);
}

static void checkCallersContext(const char *path) {
  void *own = NULL, *current = NULL;
  char *input = NULL, *output = NULL;
  assert(cuCtxCreate_v2(&own, 0, 0) == 0);
  assert(cuMemAlloc_v2(&input, 2 * Rows * K) == 0 &&
         cuMemAlloc_v2(&output, 2 * Rows * N) == 0);
  size_t before = getFreeBytes();

  qfuse_model *model = NULL;
  assert(qfuse_model_open(&model_module, path, NULL, &model) == QFUSE_OK);
  checkGraph(model, input, output);
  assert(qfuse_linear_device(model, "w", NULL, 0, NULL, NULL) == QFUSE_OK);
  assert(qfuse_linear_device(model, "v", input, 1, output, NULL) ==
         QFUSE_NO_SUCH_LAYER);
  assert(qfuse_linear_device(model, "w", input + 2, 1, output, NULL) ==
         QFUSE_INVALID_ARGUMENT);
  assert(strstr(qfuse_last_error(), "aligned to 16"));
  assert(qfuse_linear_device(model, "w", input, INT64_MAX, output, NULL) ==
         QFUSE_INVALID_ARGUMENT);
  assert(qfuse_linear_device(model, "w", input, Rows + 1, output, NULL) ==
         QFUSE_DEVICE_ERROR);
  assert(strstr(qfuse_last_error(), "out of bounds"));

  pthread_t other;
  pthread_create(&other, NULL, callWithHostPointers, model);
  pthread_join(other, NULL);
  assert(getFreeBytes() < before);
  qfuse_model_close(model);
  assert(getFreeBytes() == before);
  assert(cuCtxGetCurrent(&current) == 0 && current == own);
}

int main(int argc, char **argv) {
  for (int index = 0; index < Rows * K; ++index)
    x[index] = (float)(index * 37 % 101 - 50) / 7;
  qfuse_model *cpu = NULL, *gpu = NULL;
  assert(qfuse_model_open(&other_module, argv[argc - 1], NULL, &cpu) ==
         QFUSE_OK);
  assert(qfuse_linear(cpu, "w", x, Rows, expected) == QFUSE_OK);
  assert(qfuse_linear_device(cpu, "w", x, 1, x, NULL) ==
         QFUSE_INVALID_ARGUMENT);
  qfuse_model_close(cpu);

  assert(qfuse_model_open(&model_module, argv[argc - 1], NULL, &gpu) ==
         QFUSE_BAD_WEIGHTS);
  assert(qfuse_model_open(&model_module, argv[argc - 2], NULL, &gpu) ==
         QFUSE_OK);
  qfuse_layer_info info = {.size = sizeof(info)};
  assert(qfuse_model_layer(gpu, 0, &info) == QFUSE_OK);
  assert(strcmp(info.activations, "f16") == 0 &&
         strcmp(qfuse_model_variant(gpu), "cuda-sm90") == 0);
  pthread_t callers[Callers];
  for (int index = 0; index < Callers; ++index)
    pthread_create(&callers[index], NULL, callWithHostPointers, gpu);
  for (int index = 0; index < Callers; ++index)
    pthread_join(callers[index], NULL);
  qfuse_model_close(gpu);

  checkCallersContext(argv[argc - 2]);
  return 0;
}
