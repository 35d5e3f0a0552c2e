//===- Inventory.h - A model's layers, from all sources -------------------===//

#ifndef QFUSE_IMPORT_INVENTORY_H
#define QFUSE_IMPORT_INVENTORY_H

#include "qfuse/Formats/Format.h"
#include "qfuse/Models/Architecture.h"

#include <set>

namespace qfuse {

/// Sources are added from the most trusted down. A later one must agree with
/// what is there, except in the size of the vocabulary; if there are tensors,
/// it can add no layer that they lack.
class Inventory {
public:
  struct Entry {
    LayerKind kind;
    /// 0 until a source gives it.
    int64_t n = 0;
    /// 0 while the possible readings disagree on it.
    int64_t k = 0;
    bool bias = false;
    std::vector<std::string> aliases;
    std::optional<FloatKind> scaleType;
    /// Null without tensors.
    const Codec *codec = nullptr;
    SmallVector<Reading, 1> readings;
    /// Set for the members of a `HeadStack`, with `of` as it is spelled here.
    std::optional<HeadStack> heads;

    bool operator==(const Entry &) const = default;
  };

  struct Layer : Entry {
    /// The file or flag that first gave the shape.
    std::string source;
    /// Why the layer cannot be compiled. It counts only if the layer is wanted.
    std::string problem;
  };

  Error addTensors(const Checkpoint &checkpoint, const QuantConfig &config,
                   StringRef modelType);
  Error addListed(ArrayRef<ListedLayer> listed, StringRef source);

  Error addArchitecture(const Architecture &architecture,
                        const Storage &storage, Log &log);
  /// Adds the layers that only a submodel's forward pass has, and returns their
  /// modules' names. Without `checkpoint` they have no tensors.
  Expected<std::vector<std::string>> addOwnLayers(const ForwardPass &pass,
                                                  const Spelling &spelling,
                                                  const Checkpoint *checkpoint,
                                                  StringRef source);

  /// Keeps one copy of a tied weight that is stored under both of its names.
  /// Returns the names of the others.
  Expected<std::vector<std::string>> dropTwins(const Checkpoint &checkpoint,
                                               Log &log);

  ModuleNames getModuleNames() const;

  /// Turns the layers that `isForeign` into other modules, and reports the
  /// first problem that is left.
  Error finish(function_ref<bool(StringRef name, const Layer &)> isForeign);

  std::map<std::string, Layer> layers;
  std::set<std::string> others;
  /// Whether `layers` are known to be all that the model has.
  bool isComplete = false;
  /// The spelling of each submodel that is present, by its description. Only
  /// the first architecture sets it.
  std::map<StringRef, Spelling> spellings;
  /// Set if the layers came from tensors.
  std::string checkpointPath;

private:
  /// For a layer that no architecture declares.
  static LayerKind guessKind(StringRef name);
  /// Adds a layer that only its declaration shows to be one: a tensor of
  /// exactly its name, or a transposed matrix.
  void addDeclaredTensor(const DeclaredLayer &declared,
                         const Checkpoint &checkpoint);
  /// Adds a dense convolution, whose `shape` has the channels first.
  void addConvolution(const std::string &name, const Shape &shape, bool hasBias,
                      const Checkpoint *checkpoint, StringRef source);
  Error merge(const DeclaredLayer &declared, StringRef source, Log *log);
  void noteMissing(const DeclaredLayer &declared, StringRef source);

  StringRef weightPart = "weight";
  /// A layer, and the one that is tied to it.
  std::map<std::string, std::string> ties;
};

} // namespace qfuse

#endif // QFUSE_IMPORT_INVENTORY_H
