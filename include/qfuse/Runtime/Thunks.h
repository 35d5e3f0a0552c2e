//===- Thunks.h - How objects share one C API -----------------------------===//
//
// Every object defines the public functions weakly, and the linker keeps one
// copy of each, from whichever object and release it likes. So they only pass
// the call on, through a table that the module or model points to.
//
// This layout is frozen. A later release may append to Functions; a public
// function that it adds must check `size` before it calls.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_THUNKS_H
#define QFUSE_RUNTIME_THUNKS_H

#include "qfuse/ABI/Api.h"

namespace qfuse::runtime {

struct TextFunctions;

struct Functions {
  size_t size;
  decltype(&qfuse_model_open) open;
  decltype(&qfuse_model_open_memory) openMemory;
  decltype(&qfuse_model_close) close;
  decltype(&qfuse_linear) linear;
  decltype(&qfuse_model_layer_count) layerCount;
  decltype(&qfuse_model_layer) layer;
  decltype(&qfuse_model_variant) variant;
  decltype(&qfuse_linear_device) linearDevice;
  decltype(&qfuse_model_describe) describe;
  decltype(&qfuse_context_create) createContext;
  decltype(&qfuse_context_destroy) destroyContext;
  decltype(&qfuse_eval_batch) eval;
  decltype(&qfuse_context_rewind) rewind;
  decltype(&qfuse_context_copy) copy;
  decltype(&qfuse_context_length) length;
  decltype(&qfuse_context_bytes) bytes;
  decltype(&qfuse_tower_describe) describeTower;
  decltype(&qfuse_encode_image) encodeImage;
  // QFUSE_API_2.
  decltype(&qfuse_model_entry_count) entryCount;
  decltype(&qfuse_model_entry) describeEntry;
  decltype(&qfuse_model_tensor) describeTensor;
  decltype(&qfuse_run) run;
  decltype(&qfuse_cache_create) createCache;
  decltype(&qfuse_cache_destroy) destroyCache;
  decltype(&qfuse_cache_describe) describeCache;
  decltype(&qfuse_context_create_in) createContextIn;
  decltype(&qfuse_context_create_sized) createSizedContext;
  decltype(&qfuse_eval_many) evalMany;
  decltype(&qfuse_context_mark) mark;
  decltype(&qfuse_context_unmark) unmark;
  decltype(&qfuse_context_limit_rewind) limitRewind;
  decltype(&qfuse_context_reach) reach;
  decltype(&qfuse_context_save) save;
  decltype(&qfuse_context_load) load;
  decltype(&qfuse_eval_greedy) evalGreedy;
  decltype(&qfuse_model_device) device;
  decltype(&qfuse_model_device_bytes) deviceBytes;
  decltype(&qfuse_model_warm_up) warmUp;
  /// Null unless the object has a language model.
  const TextFunctions *text;
  decltype(&qfuse_run_shaped) runShaped;
  decltype(&qfuse_infer_shapes) inferShapes;
};

/// Sets this thread's last error to the joined `parts`, which end with null.
qfuse_status failWith(qfuse_status status, const char *const *parts);

template <typename... Parts>
qfuse_status fail(qfuse_status status, Parts... parts) {
  const char *list[] = {parts..., nullptr};
  return failWith(status, list);
}

/// Formats an integer for an error message.
struct Number {
  explicit Number(int64_t value) {
    uint64_t rest = value < 0 ? 0 - uint64_t(value) : value;
    do
      digits[--start] = char('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
      digits[--start] = '-';
  }
  const char *text() const { return digits + start; }

  char digits[24] = {};
  int start = sizeof(digits) - 1;
};

} // namespace qfuse::runtime

struct qfuse_module {
  const qfuse::runtime::Functions *functions;
};

/// Each object's own model derives from this.
struct qfuse_model {
  const qfuse::runtime::Functions *functions;
};

/// Each object's own cache derives from this.
struct qfuse_cache {
  const qfuse::runtime::Functions *functions;
};

/// Each object's own context derives from this.
struct qfuse_context {
  const qfuse::runtime::Functions *functions;
};

#endif // QFUSE_RUNTIME_THUNKS_H
