//===- LoneLayer.h - One layer, with tiles that are on trial --------------===//

#ifndef QFUSE_MEASURE_LONELAYER_H
#define QFUSE_MEASURE_LONELAYER_H

#include "qfuse/Weights/Layer.h"

namespace qfuse {

/// A module with just one layer, lowered.
struct LoneLayer {
  /// The layer's module must be laid out. `target` is one instruction set or a
  /// GPU.
  static Expected<LoneLayer> lower(const Layer &layer, StringRef target,
                                   mlir::ArrayAttr tiles);

  mlir::OwningOpRef<mlir::ModuleOp> module;
  Layer layer;
};

} // namespace qfuse

#endif // QFUSE_MEASURE_LONELAYER_H
