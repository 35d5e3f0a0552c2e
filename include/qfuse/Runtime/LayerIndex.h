//===- LayerIndex.h - Finding a layer by name -----------------------------===//

#ifndef QFUSE_RUNTIME_LAYERINDEX_H
#define QFUSE_RUNTIME_LAYERINDEX_H

#include "qfuse/ABI/Abi.h"
#include "qfuse/Runtime/System.h"

namespace qfuse::runtime {

/// The object lists experts in runs; this spells out and hashes their names.
class LayerIndex {
public:
  struct Layer {
    const char *name;
    const LayerRun *run;
    int64_t offset;
  };

  /// Fails if there is no memory.
  bool build(const ModelTables &tables);
  void release() { releasePages(memory); }

  const Layer *find(const char *name) const { return *findSlot(name); }

  /// The largest of each among all layers.
  struct Shape {
    int64_t k, n;
  };
  Shape findWidest() const {
    Shape most = {};
    for (const Layer *layer = layers; layer < layers + count; ++layer)
      most = {layer->run->k > most.k ? layer->run->k : most.k,
              layer->run->n > most.n ? layer->run->n : most.n};
    return most;
  }

  Layer *layers = nullptr;
  int64_t count = 0;

private:
  const Layer **findSlot(const char *name) const;

  Pages memory;
  /// An open-addressed table, at most half full.
  const Layer **slots = nullptr;
  uint64_t slotCount = 0;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_LAYERINDEX_H
