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
#include "qfuse/ABI/TextTables.h"
#include "qfuse/Runtime/LayerIndex.h"

namespace qfuse::runtime {

/// Not thread-safe: callers must hold the back end's lock.
class Weights {
public:
  /// Checks the header. The caller must call close() even if this fails.
  qfuse_status open(const char *origin, const uint8_t *file, size_t size);
  void close();

  /// Whether the region at `offset` from `data` matches its checksum, which the
  /// first call computes on the pool's threads. A cancelled check records no
  /// result.
  bool check(int64_t offset, Pool &pool);
  /// QFUSE_BAD_WEIGHTS if a check has failed since the last call.
  qfuse_status takeDamage();

  /// The tables of text, which the first call checks. Their size is 0 if the
  /// file has none. Any thread may call this, with no lock.
  qfuse_status findText(const uint8_t *&tables, int64_t &size);

  /// A hash of the checksums, which tells a fine-tune from its base model.
  uint64_t identify() const;

  const uint8_t *data = nullptr;
  LayerIndex index;
  /// Whether a region goes to the pool's nodes after its check. Memory that the
  /// caller gave stays where it is.
  bool mayMove = false;

private:
  int64_t locateRegion(int64_t region) const;

  const uint8_t *checksums = nullptr;
  /// A flag for each region that has passed its check, and then the file's
  /// name.
  Pages memory;
  const char *name = nullptr;
  int64_t damaged = -1;
  text::TablesHeader textHeader = {};
  bool isTextChecked = false;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_WEIGHTS_H
