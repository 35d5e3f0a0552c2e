//===- CudaDriver.h - The CUDA driver, found at run time ------------------===//

#ifndef QFUSE_RUNTIME_CUDADRIVER_H
#define QFUSE_RUNTIME_CUDADRIVER_H

#include "qfuse/Runtime/Thunks.h"

namespace qfuse::runtime {

/// What the runtime uses of cuda.h. Handles are `void *`, addresses on the
/// device are `uint64_t`, and each call returns 0 or a CUresult.
struct CudaDriver {
  /// Opens the library for the rest of the process, and initialises it.
  qfuse_status load(const char *library);

  /// Turns the result of a call into a status, and sets the last error.
  qfuse_status check(int result, const char *doing) const;

  int (*init)(unsigned flags);
  int (*getVersion)(int *version);
  int (*getErrorString)(int result, const char **text);
  int (*getDevice)(int *device, int ordinal);
  int (*getName)(char *name, int size, int device);
  int (*getAttribute)(int *value, int attribute, int device);
  int (*retainPrimaryContext)(void **context, int device);
  int (*releasePrimaryContext)(int device);
  int (*getContext)(void **context);
  int (*getContextDevice)(int *device);
  int (*pushContext)(void *context);
  int (*popContext)(void **context);
  int (*synchronize)();
  int (*loadModule)(void **module, const void *image);
  int (*unloadModule)(void *module);
  int (*getFunction)(void **function, void *module, const char *name);
  int (*setFunctionAttribute)(void *function, int attribute, int value);
  int (*allocate)(uint64_t *address, size_t size);
  int (*free)(uint64_t address);
  int (*allocateInStream)(uint64_t *address, size_t size, void *stream);
  int (*freeInStream)(uint64_t address, void *stream);
  int (*allocateOnHost)(void **address, size_t size);
  int (*freeOnHost)(void *address);
  int (*measureMemory)(size_t *free, size_t *total);
  int (*copy)(uint64_t to, uint64_t from, size_t size, void *stream);
  int (*createStream)(void **stream, unsigned flags);
  int (*destroyStream)(void *stream);
  int (*awaitStream)(void *stream);
  int (*beginCapture)(void *stream, int mode);
  int (*endCapture)(void *stream, void **graph);
  int (*instantiate)(void **ready, void *graph, uint64_t flags);
  int (*destroyGraph)(void *graph);
  int (*destroyInstance)(void *ready);
  int (*launchGraph)(void *ready, void *stream);
  int (*launch)(void *function, unsigned gridX, unsigned gridY, unsigned gridZ,
                unsigned blockX, unsigned blockY, unsigned blockZ,
                unsigned sharedBytes, void *stream, void **arguments,
                void **extra);

  static constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;
  static constexpr int kMaxDynamicSharedBytes = 8;
  static constexpr int kNonBlockingStream = 1, kCaptureInThisThread = 1;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_CUDADRIVER_H
