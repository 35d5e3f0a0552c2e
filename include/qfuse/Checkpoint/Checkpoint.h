//===- Checkpoint.h - The tensors of a file or folder ---------------------===//

#ifndef QFUSE_CHECKPOINT_CHECKPOINT_H
#define QFUSE_CHECKPOINT_CHECKPOINT_H

#include "qfuse/Checkpoint/Safetensors.h"

#include <map>

namespace qfuse {

class Checkpoint {
public:
  /// Opens a safetensors file, or a folder: the shards that its index names,
  /// else all its safetensors files. A folder may have none.
  static Expected<Checkpoint> open(StringRef path);

  const Tensor *find(StringRef name) const;

  /// That part of a layer. For a layer `P[e]` it is entry e of `P`'s.
  Expected<Tensor> get(StringRef layer, StringRef part) const;
  bool has(StringRef layer, StringRef part) const;

  /// Where its configs lie.
  std::string getFolder() const;

  std::string path;
  std::map<std::string, Tensor, std::less<>> tensors;
};

/// `LAYER.PART`, or `LAYER_PART` for a part that starts with that underscore.
/// The empty part is the tensor `LAYER`.
std::string getTensorName(StringRef layer, StringRef part);

/// Judges the name and not where it resolves to, since the Hub's cache is made
/// of symbolic links.
bool staysInFolder(StringRef name);

/// The files directly in `folder` whose names end so, sorted.
Expected<std::vector<std::string>> listFiles(StringRef folder,
                                             StringRef ending);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_CHECKPOINT_H
