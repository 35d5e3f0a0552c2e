//===- Backend.h - What runs a model's layers -----------------------------===//
//
// Each object has one file that implements this: for the CPU, or for GPUs.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_BACKEND_H
#define QFUSE_RUNTIME_BACKEND_H

#include "qfuse/Runtime/Thunks.h"
#include "qfuse/Runtime/Weights.h"

// NOLINTNEXTLINE(readability-identifier-naming): kTablesSymbol.
extern "C" const qfuse::runtime::ModelTables qfuse_tables;

namespace qfuse::runtime {

struct Backend;

/// If this sets `backend`, the caller must close it, even after a failure.
qfuse_status openBackend(const qfuse_options &options, Weights &weights,
                         Backend *&backend);
void closeBackend(Backend &backend);

const char *nameBackend(const Backend &backend);
/// Null for a CPU.
const char *nameDevice(const Backend &backend);
/// Those that are free; 0 for a CPU.
int64_t countDeviceBytes(const Backend &backend);
inline bool hasDevice() { return qfuse_tables.gpu != nullptr; }

qfuse_status warmUp(Backend &backend, int64_t rows);

qfuse_status runLinear(Backend &backend, const LayerIndex::Layer &layer,
                       const float *x, int64_t rows, float *y);
qfuse_status runLinearOnDevice(Backend &backend, const LayerIndex::Layer &layer,
                               const void *x, int64_t rows, void *y,
                               void *stream);

/// Memory for `count` pages or states, of any content. On a GPU its addresses
/// are not the host's, so only entries and `copyContent` may use them.
qfuse_status allocateContent(Backend &backend, int64_t count, int64_t unitBytes,
                             Pages &content);
void releaseContent(Backend &backend, Pages content);
/// Each side is one unit of such memory, or the host's.
qfuse_status copyContent(Backend &backend, uint8_t *to, const uint8_t *from,
                         int64_t size);

/// One call of a `qfuse.entry`.
struct EntryCall {
  /// The C function, for messages.
  const char *caller;
  /// The entry's number, and the rows that its workspace must be for.
  int64_t entry, rows;
  int (*cancel)(void *context) = nullptr;
  void *cancelContext = nullptr;
  /// On a GPU: whether `GpuTables::chooser` follows, from the logits to the
  /// second tensor's slot.
  bool chooses = false;
  /// The workspace beyond what `rows` take.
  int64_t moreBytes = 0;
};

inline Buffer makeInput(const void *data, int64_t rows, int64_t stride) {
  return {data, rows, stride, 0, rows * stride, 0};
}
inline Buffer makeOutput(const void *data, int64_t rows, int64_t stride) {
  return {data, rows, stride, 0, 0, rows * stride};
}

/// Binds the weights and the workspace; the caller has bound all else.
qfuse_status runEntry(Backend &backend, const EntryCall &call,
                      Bindings &bindings);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_BACKEND_H
