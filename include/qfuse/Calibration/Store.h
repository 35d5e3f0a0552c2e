//===- Store.h - What calibration keeps between runs ----------------------===//

#ifndef QFUSE_CALIBRATION_STORE_H
#define QFUSE_CALIBRATION_STORE_H

#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Quant/Scheme.h"

namespace qfuse {

/// A folder of the cache, for one model and text. Each file appears whole, so a
/// killed run loses only what it was working on. A damaged file counts as
/// absent. One process uses the folder at a time.
class Store {
public:
  /// `key` is a hash of all that the contents depend on.
  static Expected<std::unique_ptr<Store>> open(uint64_t key, StringRef source,
                                               Log &log);
  Store(std::string folder, int lock) : folder(std::move(folder)), lock(lock) {}
  Store(const Store &) = delete;
  Store &operator=(const Store &) = delete;
  ~Store();

  /// Writes `record`.
  Error save() const;

  /// A layer keeps one rounding, its latest, which `tag` describes.
  Error saveRows(StringRef layer, StringRef tag, const Scheme &scheme,
                 const Rows &rows) const;
  std::optional<Rows> loadRows(StringRef layer, StringRef tag,
                               const Scheme &scheme, int64_t n,
                               int64_t k) const;
  bool hasRows(StringRef layer, StringRef tag) const;

  const std::string folder;
  /// The "source", the model's own "windows", and each layer's "divergences".
  SortedJson record;

private:
  int lock;
};

} // namespace qfuse

#endif // QFUSE_CALIBRATION_STORE_H
