/* usage: bench [THREADS ROWS...]
 *
 * Checks and times each kernel on each variant that this CPU runs. Calls rotate
 * through copies of the weights, so that those come from memory. Samples
 * alternate with two one-thread probes, of streaming reads and of the
 * dot-product rate; "share" is the larger of the two ratios. */

#include "bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { Rounds = 5, MaxCount = 4096, MaxRowCounts = 64, Alignment = 64 };
static const double kSampleSeconds = 0.05;

static int64_t threads, rowCounts[MaxRowCounts], mostRows;

static void require(int condition, const char *problem) {
  if (condition)
    return;
  fprintf(stderr, "error: %s\n", problem);
  exit(1);
}

static void *allocate(size_t bytes) {
  void *memory = malloc(bytes);
  require(memory != NULL, "out of memory");
  return memory;
}

static double now(void) {
#ifdef _WIN32
  return (double)clock() / CLOCKS_PER_SEC; /* Wall time there. */
#else
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
#endif
}

static int compare(const void *a, const void *b) {
  double first = *(const double *)a, second = *(const double *)b;
  return (first > second) - (first < second);
}

static double median(double *samples) {
  qsort(samples, Rounds, sizeof(*samples), compare);
  return samples[Rounds / 2];
}

/* The probe's amount per second. */
static double runProbe(Probe probe, uint8_t *data, int64_t units) {
  Buffer buffer = {data, data, 0, units * probe.amount, 1};
  uint8_t *saved = memcpy(allocate(probeStateBytes), data, probeStateBytes);
  double start = now(), calls = 0;
  for (; now() - start < kSampleSeconds; ++calls)
    probe.run(&buffer, units);
  double seconds = now() - start;
  memcpy(data, saved, probeStateBytes);
  free(saved);
  return calls * (double)(units * probe.amount) / seconds;
}

static double measurePeak(Probe probe) {
  /* As floats these are 0.74, so the sums converge. */
  uint8_t *state = memset(allocate(probeStateBytes), 0x3f, probeStateBytes);
  double rate = runProbe(probe, state, 100000);
  free(state);
  return rate;
}

/* Seconds per call; `turn` counts through the copies. */
static double timeCalls(qfuse_model *model, int64_t *turn, const float *x,
                        int64_t rows, float *y) {
  qfuse_layer_info layer = {.size = sizeof(layer)};
  double start = now(), calls = 0;
  for (; now() - start < kSampleSeconds; ++calls) {
    qfuse_model_layer(model, (*turn)++ % qfuse_model_layer_count(model),
                      &layer);
    require(qfuse_linear(model, layer.name, x, rows, y) == QFUSE_OK,
            qfuse_last_error());
  }
  return (now() - start) / calls;
}

static void checkOutput(const Kernel *kernel, const float *y, int64_t rows,
                        int64_t n) {
  double missed = 0, total = 0;
  for (int64_t index = 0; index < rows * n; ++index) {
    double exact =
        kernel->expected[index / n % Patterns * kernel->stripChannels +
                         index % n % kernel->stripChannels];
    missed += (y[index] - exact) * (y[index] - exact);
    total += exact * exact;
  }
  require(missed <= kernel->errorLimit * kernel->errorLimit * total,
          "this kernel's results are wrong");
}

static void timeModel(const Kernel *kernel, const Variant *variant,
                      qfuse_model *model, uint8_t *data) {
  qfuse_layer_info layer = {.size = sizeof(layer)};
  /* Each copy's first use checks it, which must not be timed. */
  for (int64_t copy = 0; qfuse_model_layer(model, copy, &layer) == QFUSE_OK;
       ++copy)
    require(qfuse_linear(model, layer.name, NULL, 0, NULL) == QFUSE_OK,
            qfuse_last_error());
  int64_t n = layer.n, k = layer.k, turn = 0;
  float *x = allocate(mostRows * (k + n) * sizeof(float)),
        *y = x + mostRows * k;
  for (int64_t index = 0; index < mostRows * k; ++index) {
    uint8_t byte =
        kernel->weights[kernel->preludeBytes + index % k % kernel->stripBytes];
    x[index] = byte >> (index / k % Patterns) & 1 ? 127 : -127;
  }

  double reads[Rounds], peaks[Rounds], seconds[MaxRowCounts][Rounds];
  int64_t dataBytes = (int64_t)(kernel->fileBytes - kernel->dataOffset);
  for (int round = 0; round < Rounds; ++round) {
    reads[round] = runProbe(variant->probes[0], data,
                            dataBytes / variant->probes[0].amount);
    peaks[round] = measurePeak(variant->probes[kernel->peak]);
    for (int index = 0; rowCounts[index]; ++index) {
      memset(y, 0xff, rowCounts[index] * n * sizeof(float));
      seconds[index][round] = timeCalls(model, &turn, x, rowCounts[index], y);
      checkOutput(kernel, y, rowCounts[index], n);
    }
  }

  double read = median(reads) / 1e9, peak = median(peaks) / 1e9;
  for (int index = 0; rowCounts[index]; ++index) {
    double time = median(seconds[index]);
    double bytes = kernel->storedBytes / time / 1e9;
    double operations = 2 * (double)(rowCounts[index] * n * k) / time / 1e9;
    printf("  %-16s %6d x %-6d %5d %11.1f %7.1f %7.0f %5.0f%%  %.1f GB/s, %.0f "
           "GOP/s\n",
           variant->name, (int)n, (int)k, (int)rowCounts[index], time * 1e6,
           bytes, operations, 100 * fmax(bytes / read, operations / peak), read,
           peak);
  }
  free(x);
}

static void timeKernel(const Kernel *kernel) {
  uint8_t *memory = allocate(kernel->fileBytes + Alignment);
  uint8_t *file = memory + (Alignment - (uintptr_t)memory % Alignment);
  memcpy(file, kernel->header, kernel->headerBytes);
  uint64_t *checksum = (uint64_t *)(file + kernel->headerBytes);
  for (size_t layer = kernel->dataOffset; layer < kernel->fileBytes;
       layer += kernel->layerBytes) {
    *checksum++ = kernel->checksum;
    memcpy(file + layer, kernel->weights, kernel->preludeBytes);
    for (size_t at = kernel->preludeBytes; at < kernel->layerBytes;
         at += kernel->stripBytes)
      memcpy(file + layer + at, kernel->weights + kernel->preludeBytes,
             kernel->stripBytes);
  }

  printf("\n%s\n", kernel->name);
  int ran = 0;
  for (const Variant *variant = variants; variant->name; ++variant) {
    fflush(stdout);
    qfuse_options options = qfuse_default_options();
    options.threads = (int32_t)threads;
    options.variant = variant->name;
    qfuse_model *model = NULL;
    qfuse_status status = qfuse_model_open_memory(
        kernel->module, file, kernel->fileBytes, &options, &model);
    if (status == QFUSE_UNSUPPORTED_CPU) {
      printf("  %-16s needs another CPU\n", variant->name);
      continue;
    }
    require(status == QFUSE_OK, qfuse_last_error());
    timeModel(kernel, variant, model, file + kernel->dataOffset);
    qfuse_model_close(model);
    ran = 1;
  }
  require(ran, qfuse_last_error());
  free(memory);
}

static int64_t parseCount(const char *text) {
  char *end = NULL;
  long count = text ? strtol(text, &end, 10) : 0;
  require(count >= 1 && count <= MaxCount && *end == '\0',
          "usage: bench [THREADS ROWS...], each from 1 to 4096");
  return count;
}

int main(int argc, char **argv) {
  const char *const *arguments =
      argc > 1 ? (const char *const *)argv + 1 : defaultArguments;
  threads = parseCount(*arguments++);
  for (int index = 0; index == 0 || arguments[index]; ++index) {
    require(index < MaxRowCounts - 1, "too many row counts");
    rowCounts[index] = parseCount(arguments[index]);
    mostRows = rowCounts[index] > mostRows ? rowCounts[index] : mostRows;
  }

  printf("threads: %d\n\n  %-16s %15s %5s %11s %7s %7s %6s  %s\n", (int)threads,
         "variant", "N x K     ", "rows", "time (us)", "GB/s", "GOP/s", "share",
         "of one thread's limits");
  for (const Kernel *kernel = kernels; kernel->name; ++kernel)
    timeKernel(kernel);
  return 0;
}
