//===- Adapters.h - Fitting adapters to a model's layers ------------------===//

#ifndef QFUSE_IMPORT_ADAPTERS_H
#define QFUSE_IMPORT_ADAPTERS_H

#include "qfuse/Import/Forward.h"

namespace qfuse {

/// Names the adapters on the language model's entry, and adds a `qfuse.factors`
/// for each layer that any of them adapts. Each flag is PATH or NAME=PATH.
/// `checkpoint` may be null.
Error addAdapters(mlir::ModuleOp module, ArrayRef<std::string> flags,
                  const ChosenForward &forward, const Checkpoint *checkpoint);

} // namespace qfuse

#endif // QFUSE_IMPORT_ADAPTERS_H
