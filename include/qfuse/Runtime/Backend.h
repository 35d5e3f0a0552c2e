//===- Backend.h - What runs a model's layers -----------------------------===//
//
// Each object has one file that implements this: for the CPU, or for CUDA.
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

qfuse_status runLinear(Backend &backend, const LayerIndex::Layer &layer,
                       const float *x, int64_t rows, float *y);
qfuse_status runLinearOnDevice(Backend &backend, const LayerIndex::Layer &layer,
                               const void *x, int64_t rows, void *y,
                               void *stream);

/// One call of a `qfuse.entry`.
struct EntryCall {
  /// The C function, for messages.
  const char *caller;
  /// The entry's number, and the rows that its workspace must be for.
  int64_t entry, rows;
  int (*cancel)(void *context) = nullptr;
  void *cancelContext = nullptr;
};

/// Binds the weights and the workspace; the caller has bound all else.
qfuse_status runEntry(Backend &backend, const EntryCall &call,
                      Bindings &bindings);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_BACKEND_H
