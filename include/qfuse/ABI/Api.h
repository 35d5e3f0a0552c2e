/* The qfuse C API. Every generated header holds a copy, and any one of them
 * serves for all the modules in a program. What a release adds has a guard of
 * its own, so headers of several releases may be included in any order.
 *
 * Calls return QFUSE_OK or an error, and never print or abort. A model may be
 * used from several threads, whose calls then take turns; it must not be in
 * use when it is closed. A context is for one thread at a time. */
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
/* One sequence of tokens, with its keys, values and recurrent state. */
typedef struct qfuse_context qfuse_context;

typedef enum qfuse_status {
  QFUSE_OK = 0,
  QFUSE_INVALID_ARGUMENT = 1,
  QFUSE_CANNOT_READ = 2,     /* The weights file could not be opened. */
  QFUSE_BAD_WEIGHTS = 3,     /* Damaged, or packed for another object. */
  QFUSE_UNSUPPORTED_CPU = 4, /* The object has no code that this CPU runs. */
  QFUSE_NO_SUCH_LAYER = 5,
  QFUSE_NO_RESOURCES = 6,    /* Memory or a thread could not be had. */
  QFUSE_NO_DEVICE = 7,       /* A GPU or its driver is missing or too old. */
  QFUSE_DEVICE_ERROR = 8,    /* The GPU's driver reported a failure. */
  QFUSE_NO_FORWARD_PASS = 9, /* No language model, or no vision tower. */
  QFUSE_CONTEXT_FULL = 10,
  QFUSE_CANCELLED = 11,
  QFUSE_NOT_FINITE = 12 /* A result holds a NaN or an infinity. */
} qfuse_status;
#define QFUSE_NOT_FINITE QFUSE_NOT_FINITE

/* Must call work(argument, i) once for each i from 0 to count - 1, on any
 * threads and in any order, and return when all have returned. */
typedef void (*qfuse_parallel_for)(void *context,
                                   void (*work)(void *argument, int32_t i),
                                   void *argument, int32_t count);

/* Start from qfuse_default_options(). */
typedef struct qfuse_options {
  uint32_t size;
  /* The caller's included; 0 is one for each physical performance core. The
   * model starts no more than the process has CPUs. */
  int32_t threads;
  /* If set, the model starts no threads and runs its work through this. */
  qfuse_parallel_for parallel_for;
  void *parallel_for_context;
  /* An instruction set, such as "x86-64-avx2"; NULL is the best that runs. A
   * GPU's may end in a device's number: "vulkan:1" or "cuda:0". */
  const char *variant;
} qfuse_options;

/* Set `size` to sizeof(qfuse_layer_info) before asking for one. */
typedef struct qfuse_layer_info {
  uint32_t size;
  int32_t bits;     /* 0 if the layer is dense. */
  const char *name; /* Valid until the model is closed. */
  int64_t n, k;
  int64_t group_size;      /* -1 if per channel, or dense. */
  const char *activations; /* "int8", "f32" or "bf16"; on a GPU, also "f16". */
} qfuse_layer_info;

/* Set `size` to sizeof(qfuse_model_info) before asking for one. */
typedef struct qfuse_model_info {
  uint32_t size;
  int32_t has_logits;
  int64_t vocabulary_size, hidden_size;
  int64_t max_positions;   /* What the model was made for; not enforced. */
  int64_t bytes_per_token; /* Of a context. */
  /* Those that --outputs chose, numbered as in transformers. */
  const int32_t *hidden_states;
  int64_t hidden_state_count;
  const int32_t *stop_tokens;
  int64_t stop_token_count;
  /* Of a context's recurrent state. With any, it rewinds only to marks. */
  int64_t state_bytes;
  /* Whether a batch may have `coordinates`, and the depth of `deepstack`. */
  int32_t has_coordinates, deepstack_count;
} qfuse_model_info;

/* Set `size` to sizeof(qfuse_tower_info) before asking for one. */
typedef struct qfuse_tower_info {
  uint32_t size;
  int32_t deepstack_count;
  int64_t embedding_size;
  /* In pixels: the side of the square that becomes one token, and the side
   * that an image must have, or 0 for any multiples of the former. */
  int64_t token_side, image_side;
} qfuse_tower_info;

/* Start from zeros, and set `size` to sizeof(qfuse_image). */
typedef struct qfuse_image {
  uint32_t size;
  int64_t height, width;
  /* [height, width, 3]: RGB, normalized as the model's preprocessor does. */
  const float *pixels;
  /* One row for each token, in reading order. */
  float *embeddings; /* [tokens, embedding_size]. */
  float *deepstack;  /* [tokens, deepstack_count, embedding_size], or NULL. */
  int (*cancel)(void *context); /* As for a batch. */
  void *cancel_context;
} qfuse_image;

/* Start from qfuse_default_batch(). Any pointer may be NULL. */
typedef struct qfuse_batch {
  uint32_t size;
  int32_t all_logits; /* For every token, and not just the last. */
  int64_t count;
  /* [count] and [count, hidden_size]. Given both, the id -1 takes its row. */
  const int32_t *tokens;
  const float *embeddings;
  const int32_t *positions; /* [count]; by default, places in the context. */
  const uint8_t *mask; /* [count]; 0 is padding, to which nothing attends. */
  float *logits;       /* [count or 1, vocabulary_size]. */
  float *hidden;       /* [hidden_state_count, count, hidden_size]. */
  /* Asked several times per layer, on the calling thread, whether to stop. It
   * must not call into the model. */
  int (*cancel)(void *context);
  void *cancel_context;
  /* [count, 3], in place of `positions`: time, row and column, for multimodal
   * RoPE. Later tokens' default positions go on from the highest so far. */
  const int32_t *coordinates;
  /* [count, deepstack_count, hidden_size]; the id -1 takes its row. */
  const float *deepstack;
} qfuse_batch;

static inline qfuse_batch qfuse_default_batch(void) {
  qfuse_batch batch = {sizeof(qfuse_batch),
                       0,
                       0,
                       NULL,
                       NULL,
                       NULL,
                       NULL,
                       NULL,
                       NULL,
                       NULL,
                       NULL,
                       NULL,
                       NULL};
  return batch;
}

static inline qfuse_options qfuse_default_options(void) {
  qfuse_options options = {sizeof(qfuse_options), 0, NULL, NULL, NULL};
  return options;
}

/* Maps the weights from a UTF-8 path. `options` may be NULL. On failure
 * `*model` is NULL. With no device named, a CUDA model lives in this thread's
 * current context, which must outlive it, or else in the first GPU's primary
 * one. */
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
 * alignment will do; `x` and `y` must not overlap. Like any first use of a
 * layer, even one with no rows checks its weights. */
qfuse_status qfuse_linear(qfuse_model *model, const char *layer, const float *x,
                          int64_t rows, float *y);

/* The same for a CUDA model, on device memory that holds the layer's type of
 * activations. It only enqueues one kernel on `stream`, a CUstream or
 * cudaStream_t, so it can be captured in a graph, and calls do not take turns.
 * If K is a multiple of 8, `x` must be aligned to 16 bytes. */
qfuse_status qfuse_linear_device(qfuse_model *model, const char *layer,
                                 const void *x, int64_t rows, void *y,
                                 void *stream);

/* For an object with a forward pass. */
qfuse_status qfuse_model_describe(const qfuse_model *model,
                                  qfuse_model_info *info);

/* Memory is reserved at once, and used as tokens arrive. A context must be
 * destroyed before its model is closed. On failure `*context` is NULL. */
qfuse_status qfuse_context_create(qfuse_model *model, int64_t max_tokens,
                                  qfuse_context **context);

/* Accepts NULL. */
void qfuse_context_destroy(qfuse_context *context);

/* Appends any number of tokens. Unless it is NULL, `logits` gets the last
 * one's. After any error, the context is as it was before the call. */
qfuse_status qfuse_eval(qfuse_context *context, const int32_t *tokens,
                        int64_t count, float *logits);

/* The same, with all inputs and outputs. */
qfuse_status qfuse_eval_batch(qfuse_context *context, const qfuse_batch *batch);

/* Keeps just the first `length` tokens, or none. A recurrent model can go back
 * only to none or to a mark; see qfuse_context_mark. */
qfuse_status qfuse_context_rewind(qfuse_context *context, int64_t length);
qfuse_status qfuse_context_reset(qfuse_context *context);

/* Replaces the tokens of `to`. Both must be of one model. Several threads may
 * copy from one context at once. Within one cache, it copies no page. */
qfuse_status qfuse_context_copy(qfuse_context *to, const qfuse_context *from);

/* The tokens that it holds, and the bytes that it takes when it is full. */
int64_t qfuse_context_length(const qfuse_context *context);
int64_t qfuse_context_bytes(const qfuse_context *context);

/* For an object with a vision tower. */
qfuse_status qfuse_tower_describe(const qfuse_model *model,
                                  qfuse_tower_info *info);
/* Takes memory in proportion to the image, for the length of the call. */
qfuse_status qfuse_encode_image(qfuse_model *model, const qfuse_image *image);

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

#ifndef QFUSE_API_2
#define QFUSE_API_2

/* NOLINTBEGIN: this is C. */

#ifdef __cplusplus
extern "C" {
#endif

/* An earlier release's header, if it came first, did not list this status. */
#ifndef QFUSE_NOT_FINITE
#define QFUSE_NOT_FINITE ((qfuse_status)12)
#endif

#define QFUSE_CANNOT_WRITE ((qfuse_status)13)
/* Damaged, of another format, or saved with another model. */
#define QFUSE_BAD_CONTEXT_FILE ((qfuse_status)14)

/* Pages of 64 tokens, which its contexts share until one of them writes. */
typedef struct qfuse_cache qfuse_cache;

/* Set `size` to sizeof(qfuse_cache_info) before asking for one. */
typedef struct qfuse_cache_info {
  uint32_t size;
  int64_t max_tokens, free_tokens; /* In whole pages. */
  int64_t used_bytes; /* Of the pages and states that contexts hold. */
} qfuse_cache_info;

/* Memory is reserved at once, and used as tokens arrive. On failure `*cache` is
 * NULL. Its contexts may be used from different threads. */
qfuse_status qfuse_cache_create(qfuse_model *model, int64_t max_tokens,
                                qfuse_cache **cache);
/* Accepts NULL. The memory goes with the cache's last context, which must be
 * before the model is closed. */
void qfuse_cache_destroy(qfuse_cache *cache);
qfuse_status qfuse_cache_describe(qfuse_cache *cache, qfuse_cache_info *info);

/* A context that takes its pages from `cache` as it grows: up to the cache's
 * `max_tokens`, or up to its own. */
qfuse_status qfuse_context_create_in(qfuse_cache *cache,
                                     qfuse_context **context);
qfuse_status qfuse_context_create_sized(qfuse_cache *cache, int64_t max_tokens,
                                        qfuse_context **context);

/* Appends batches[i] to contexts[i], and reads the weights once for all. The
 * contexts are distinct, and of one model. Any batch's `cancel` stops the call.
 * After any error, every context is as it was. */
qfuse_status qfuse_eval_many(qfuse_context *const *contexts,
                             const qfuse_batch *batches, int64_t count);

/* The same, and tokens[i] gets the likeliest token to follow batches[i], which
 * must not be empty or ask for logits. A GPU then copies no logits back. */
qfuse_status qfuse_eval_greedy(qfuse_context *const *contexts,
                               const qfuse_batch *batches, int64_t count,
                               int32_t *tokens);

/* The GPU's name, which ends in " (software)" if a CPU stands in for one; NULL
 * for a CPU's model. */
const char *qfuse_model_device(const qfuse_model *model);
/* The bytes that are free on that GPU; 0 for a CPU. */
int64_t qfuse_model_device_bytes(const qfuse_model *model);

/* Runs each layer once on so many rows, from 1 to 512, for no result. That
 * checks all weights, and has a GPU's driver build the layers' kernels. */
qfuse_status qfuse_model_warm_up(qfuse_model *model, int64_t rows);

/* Keeps what the context needs to be rewound to `length`, which it has now or
 * will reach later. A mark lasts until it is unmarked or rewound past, and a
 * context has at most 256. Each takes `state_bytes` once it is reached. */
qfuse_status qfuse_context_mark(qfuse_context *context, int64_t length);
qfuse_status qfuse_context_unmark(qfuse_context *context, int64_t length);
/* Gives up rewinding by more than `tokens`, except to none or to a mark, so
 * that sliding layers free the pages that have left their window. */
qfuse_status qfuse_context_limit_rewind(qfuse_context *context, int64_t tokens);
/* The greatest length, up to `length`, that the context can be rewound to. */
int64_t qfuse_context_reach(const qfuse_context *context, int64_t length);

/* Saving replaces only an earlier context file or an empty file, and at once.
 * Loading replaces the context's tokens and marks, or fails and leaves them. */
qfuse_status qfuse_context_save(const qfuse_context *context, const char *path);
qfuse_status qfuse_context_load(qfuse_context *context, const char *path);

typedef enum qfuse_type {
  QFUSE_F32 = 0,
  QFUSE_F16 = 1,
  QFUSE_BF16 = 2,
  QFUSE_F64 = 3,
  QFUSE_BOOL = 4, /* A byte that is 0 or 1. */
  QFUSE_I8 = 5,
  QFUSE_I16 = 6,
  QFUSE_I32 = 7,
  QFUSE_I64 = 8
} qfuse_type;

/* Set `size` to sizeof(qfuse_entry_info) before asking for one. */
typedef struct qfuse_entry_info {
  uint32_t size;
  int32_t input_count, output_count;
  const char *name;     /* That of the function in the MLIR. */
  int64_t row_multiple; /* It must divide a call's `rows`. */
} qfuse_entry_info;

/* Set `size` to sizeof(qfuse_tensor_info) before asking for one. */
typedef struct qfuse_tensor_info {
  uint32_t size;
  int32_t type, rank;   /* `type` is a qfuse_type. */
  const int64_t *shape; /* [rank]; a dynamic axis is -1. */
  /* That axis has rows / row_multiple * rows_per_multiple. Where this is 0,
   * qfuse_infer_shapes tells. */
  int64_t rows_per_multiple;
} qfuse_tensor_info;

/* The functions of an object that was compiled from MLIR. An object of an
 * earlier release has none. */
int64_t qfuse_model_entry_count(const qfuse_model *model);
qfuse_status qfuse_model_entry(const qfuse_model *model, int64_t index,
                               qfuse_entry_info *info);
/* `position` counts through that entry's inputs, and then its outputs. */
qfuse_status qfuse_model_tensor(const qfuse_model *model, int64_t index,
                                int32_t position, qfuse_tensor_info *info);

/* Calls the function named `entry`; NULL will do if there is just one. Tensors
 * are row-major and aligned to their elements, and no output may overlap
 * another tensor. `rows` is the dynamic size of each input that has one. */
qfuse_status qfuse_run(qfuse_model *model, const char *entry, int64_t rows,
                       const void *const *inputs, int32_t input_count,
                       void *const *outputs, int32_t output_count);

/* The same for inputs whose dynamic axes differ. Each shape has its tensor's
 * rank. qfuse_infer_shapes checks them, and writes those of the outputs. */
qfuse_status qfuse_run_shaped(qfuse_model *model, const char *entry,
                              const int64_t *const *input_shapes,
                              const void *const *inputs, int32_t input_count,
                              void *const *outputs, int32_t output_count);
qfuse_status qfuse_infer_shapes(const qfuse_model *model, const char *entry,
                                const int64_t *const *input_shapes,
                                int32_t input_count,
                                int64_t *const *output_shapes,
                                int32_t output_count);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif /* QFUSE_API_2 */
