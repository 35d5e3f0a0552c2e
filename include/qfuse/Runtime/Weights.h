//===- Weights.h - A weights file, checked as it is used ------------------===//
//
// Opening reads only the header, so it takes no time, and an expert that is
// never chosen is never read. Each region is held to its checksum at its first
// use.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_WEIGHTS_H
#define QFUSE_RUNTIME_WEIGHTS_H

#include "qfuse/ABI/Api.h"
#include "qfuse/Runtime/LayerIndex.h"

namespace qfuse::runtime {

/// Each call needs the model's turn.
class Weights {
public:
  /// Checks the header. On failure, close() is still due.
  qfuse_status open(const char *origin, const uint8_t *file, size_t size);
  void close();

  /// Whether the region at `offset` from `data` is whole, which the first call
  /// finds out on the pool's threads. A cancelled check tells nothing.
  bool check(int64_t offset, Pool &pool);
  /// QFUSE_BAD_WEIGHTS if a check has failed since the last call.
  qfuse_status takeDamage();

  const uint8_t *data = nullptr;
  LayerIndex index;

private:
  int64_t locateRegion(int64_t region) const;

  const uint8_t *checksums = nullptr;
  /// For each region, whether it was found whole; and then the file's name.
  Pages memory;
  const char *name = nullptr;
  int64_t damaged = -1;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_WEIGHTS_H
