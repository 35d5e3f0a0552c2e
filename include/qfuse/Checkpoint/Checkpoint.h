//===- Checkpoint.h - The tensors of a file or folder ---------------------===//

#ifndef QFUSE_CHECKPOINT_CHECKPOINT_H
#define QFUSE_CHECKPOINT_CHECKPOINT_H

#include "qfuse/Checkpoint/Gguf.h"

#include <map>

namespace qfuse {

class Checkpoint {
public:
  /// Opens a safetensors or GGUF file, or the one set of weights that a folder
  /// stands for. A folder may have none.
  static Expected<Checkpoint> open(StringRef path);

  /// Adds to a GGUF file the vision tower in another, and its keys.
  Error addTower(StringRef file);

  const Tensor *find(StringRef name) const;

  /// That part of a layer. For a layer `P[e]` it is entry e of `P`'s.
  Expected<Tensor> get(StringRef layer, StringRef part) const;
  bool has(StringRef layer, StringRef part) const;

  /// Where its configs lie.
  std::string getFolder() const;

  /// A name as it would be without the trainer's wrappers around the model.
  /// Those of `tensors` are so already; a config's may not be.
  std::string unwrap(StringRef name) const;

  std::string path;
  std::map<std::string, Tensor, std::less<>> tensors;
  /// What opening has chosen, for the user to know.
  std::vector<std::string> notes = {}, warnings = {};
  /// What the wrappers put before every name. Unset if the names are as stored.
  std::optional<std::string> wrapper = {};
  /// Null unless it is a GGUF file, which holds its configs itself.
  std::shared_ptr<const SortedJson> metadata = nullptr;

private:
  Error add(std::vector<Tensor> more);
  Error addGguf();
  Error addShards();
  Error addIndexed(StringRef index, ArrayRef<std::string> files);
  Error addUnindexed(ArrayRef<std::string> files);
  Error dropWrappers();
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
