//===- Layer.h - A resolved parameter as plain values ---------------------===//

#ifndef QFUSE_WEIGHTS_LAYER_H
#define QFUSE_WEIGHTS_LAYER_H

#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// A layer, or a stack of like ones. Code does not depend on `names` or `n`,
/// so a copy with fewer of either runs on the same kernels.
struct Layer {
  static Layer of(ParamOp param);

  NameTemplate names;
  int64_t n = 0;
  WeightLayout layout;
  /// Null for a layer that was read from a weights file.
  ParamOp param = nullptr;
  /// Where its first member lies in the weights file's data.
  int64_t offset = 0;

  const Scheme &scheme() const { return layout.scheme; }
  int64_t packedBytes() const { return layout.bytes(n); }

  /// Fails before the layout stage.
  Expected<KernelOp> getKernel() const;

  /// A GPU's: any that prepares the input, and then the one that multiplies.
  Expected<std::vector<ProgramOp>> getPrograms() const;

  /// Its first member alone, with N cut to about `channels`. The cut keeps a
  /// ragged last panel as it is.
  Layer sample(int64_t channels) const;
};

/// A `qfuse.array`. The weights file holds it as f32.
struct Array {
  std::string name;
  int64_t size;
  /// In the checkpoint; a weights file has the one added.
  bool isLessOne = false;
  /// Null unless the IR itself holds them.
  mlir::DenseElementsAttr values = nullptr;
  int64_t offset = 0;
};

/// One of a layer's names.
struct Member {
  const Layer *layer;
  size_t index;

  std::string name() const { return layer->names[index]; }
};

/// They point into `layers`.
llvm::StringMap<Member> indexMembers(ArrayRef<Layer> layers);

/// Those of a module, at any stage.
std::vector<Layer> listLayers(mlir::ModuleOp module);
std::vector<Array> listArrays(mlir::ModuleOp module);

/// The layers that one set of tensors holds: `P` alone, or each `P[e]` by e.
struct StoredModule {
  std::string name;
  SmallVector<Member, 1> members;

  const Layer &first() const { return *members.front().layer; }
  bool isStack() const { return members.front().name() != name; }
  bool isDense() const;
};

/// By name. They point into `layers`.
std::vector<StoredModule> groupByModule(ArrayRef<Layer> layers);

/// One layer for each distinct kernel, preferring one whose N is ragged.
std::vector<Layer> chooseOnePerKernel(ArrayRef<Layer> layers);

} // namespace qfuse

#endif // QFUSE_WEIGHTS_LAYER_H
