/* The qfuse C API. Every generated header holds a copy, and any one of them
 * serves for all the modules in a program.
 *
 * Calls return QFUSE_OK or an error, and never print or abort. A model may be
 * used from several threads, whose calls then take turns; it must not be in
 * use when it is closed. */
#ifndef QFUSE_API_1
#define QFUSE_API_1

/* NOLINTBEGIN: this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Compiled code; each object defines one, NAME_module. */
typedef struct qfuse_module qfuse_module;
/* A module with its weights, threads and workspace. */
typedef struct qfuse_model qfuse_model;

typedef enum qfuse_status {
  QFUSE_OK = 0,
  QFUSE_INVALID_ARGUMENT = 1,
  QFUSE_CANNOT_READ = 2,     /* The weights file could not be opened. */
  QFUSE_BAD_WEIGHTS = 3,     /* Damaged, or packed for another object. */
  QFUSE_UNSUPPORTED_CPU = 4, /* The object has no code that this CPU runs. */
  QFUSE_NO_SUCH_LAYER = 5,
  QFUSE_NO_RESOURCES = 6, /* Memory or a thread could not be had. */
  QFUSE_NO_DEVICE = 7,    /* The CUDA driver or a GPU is missing or too old. */
  QFUSE_DEVICE_ERROR = 8  /* The CUDA driver reported a failure. */
} qfuse_status;

/* Must call work(argument, i) once for each i from 0 to count - 1, on any
 * threads and in any order, and return when all have returned. */
typedef void (*qfuse_parallel_for)(void *context,
                                   void (*work)(void *argument, int32_t i),
                                   void *argument, int32_t count);

/* Start from qfuse_default_options(). */
typedef struct qfuse_options {
  uint32_t size;
  /* The caller's included; 0 is one for each CPU that the process may use. */
  int32_t threads;
  /* If set, the model starts no threads and runs its work through this. */
  qfuse_parallel_for parallel_for;
  void *parallel_for_context;
  /* An instruction set, such as "x86-64-avx2"; NULL is the best that runs. */
  const char *variant;
} qfuse_options;

/* Set `size` to sizeof(qfuse_layer_info) before asking for one. */
typedef struct qfuse_layer_info {
  uint32_t size;
  int32_t bits;     /* 0 if the layer is dense. */
  const char *name; /* Valid until the model is closed. */
  int64_t n, k;
  int64_t group_size;      /* -1 if per channel, or dense. */
  const char *activations; /* "int8" or "f32"; on a GPU, "f16" or "bf16". */
} qfuse_layer_info;

static inline qfuse_options qfuse_default_options(void) {
  qfuse_options options = {sizeof(qfuse_options), 0, NULL, NULL, NULL};
  return options;
}

/* Maps the weights from a UTF-8 path. `options` may be NULL. On failure
 * `*model` is NULL. A GPU's model lives in this thread's current CUDA context,
 * which must outlive it, or else in the first GPU's primary one. */
qfuse_status qfuse_model_open(const qfuse_module *module,
                              const char *weights_path,
                              const qfuse_options *options,
                              qfuse_model **model);

/* Takes the bytes of a weights file, which must outlive the model. They are
 * not copied, and are read fastest if aligned to 64. */
qfuse_status qfuse_model_open_memory(const qfuse_module *module,
                                     const void *weights, size_t size,
                                     const qfuse_options *options,
                                     qfuse_model **model);

/* Accepts NULL. */
void qfuse_model_close(qfuse_model *model);

/* y[rows, N] = x[rows, K] * W^T + bias, row-major, for the layer of that
 * checkpoint name. On an embedding this is the tied head. Any row count and
 * alignment will do; `x` and `y` must not overlap. */
qfuse_status qfuse_linear(qfuse_model *model, const char *layer, const float *x,
                          int64_t rows, float *y);

/* The same for a GPU's model, on device memory that holds the layer's type of
 * activations. It only enqueues one kernel on `stream`, a CUstream or
 * cudaStream_t, so it can be captured in a graph, and calls do not take turns.
 * If K is a multiple of 8, `x` must be aligned to 16 bytes. */
qfuse_status qfuse_linear_device(qfuse_model *model, const char *layer,
                                 const void *x, int64_t rows, void *y,
                                 void *stream);

int64_t qfuse_model_layer_count(const qfuse_model *model);
qfuse_status qfuse_model_layer(const qfuse_model *model, int64_t index,
                               qfuse_layer_info *info);

/* The instruction set in use. */
const char *qfuse_model_variant(const qfuse_model *model);

/* Describes this thread's last error. */
const char *qfuse_last_error(void);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif /* QFUSE_API_1 */
