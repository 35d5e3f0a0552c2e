//===- Entries.h - From layers to entry points ----------------------------===//

#ifndef QFUSE_DIALECT_TRANSFORMS_ENTRIES_H
#define QFUSE_DIALECT_TRANSFORMS_ENTRIES_H

#include "qfuse/Dialect/IR/Ops.h"
#include "qfuse/Target/Target.h"

namespace qfuse {

/// Erases the layers' functions, appends the symbols that `build` makes for
/// each kernel, and lists those in each parameter's `entries`.
mlir::LogicalResult
replaceLayers(mlir::ModuleOp module, const Target &target,
              function_ref<SmallVector<mlir::Operation *>(KernelOp)> build);

} // namespace qfuse

#endif // QFUSE_DIALECT_TRANSFORMS_ENTRIES_H
