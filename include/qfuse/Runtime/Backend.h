//===- Backend.h - What runs a model's layers -----------------------------===//
//
// Each object has one file that implements this: for the CPU, or for CUDA.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_BACKEND_H
#define QFUSE_RUNTIME_BACKEND_H

#include "qfuse/Runtime/Dispatch.h"
#include "qfuse/Runtime/Weights.h"

// NOLINTNEXTLINE(readability-identifier-naming): kTablesSymbol.
extern "C" const qfuse::runtime::ModelTables qfuse_tables;

namespace qfuse::runtime {

struct Backend;

/// Once `backend` is set, closing it is due, even after a failure.
qfuse_status openBackend(const qfuse_options &options, Weights &weights,
                         Backend *&backend);
void closeBackend(Backend &backend);

const char *nameBackend(const Backend &backend);

qfuse_status runLinear(Backend &backend, const LayerIndex::Layer &layer,
                       const float *x, int64_t rows, float *y);
qfuse_status runLinearOnDevice(Backend &backend, const LayerIndex::Layer &layer,
                               const void *x, int64_t rows, void *y,
                               void *stream);

/// What one call of a runtime::Forward takes from the caller.
struct Chunk {
  int64_t rows, slots;
  const int32_t *tokens, *coordinates;
  const float *embeddings, *deepstack;
  const uint8_t *visible, *hasDeepstack;
  uint8_t *cache, *state;
  int64_t extent, logitRows, hiddenStride;
  float *logits, *hidden;
  int (*cancel)(void *context);
  void *cancelContext;
};
qfuse_status runForward(Backend &backend, const Chunk &chunk);

/// The rows that a runtime::Tower takes.
struct Patches {
  int64_t rows;
  const int32_t *tokens, *coordinates;
};
qfuse_status runTower(Backend &backend, const qfuse_image &image,
                      const Patches &patches);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_BACKEND_H
