//===- Entries.h - From layers to entry points ----------------------------===//

#ifndef QFUSE_DIALECT_TRANSFORMS_ENTRIES_H
#define QFUSE_DIALECT_TRANSFORMS_ENTRIES_H

#include "qfuse/Dialect/IR/Ops.h"
#include "qfuse/Dialect/Transforms/IndexBuilder.h"
#include "qfuse/Target/KernelPlan.h"

namespace qfuse {

/// Erases the layers' functions, appends the symbols that `build` makes for
/// each kernel, and lists those in each parameter's `entries`.
mlir::LogicalResult
replaceLayers(mlir::ModuleOp module, const Target &target,
              function_ref<SmallVector<mlir::Operation *>(KernelOp)> build);

/// Branches on `rows`, and builds `body` for each of the plan's tiles, with
/// panels cut to fit the cache.
void chooseTile(IndexBuilder &b, const KernelPlan &plan, mlir::Value rows,
                function_ref<void(const Tile &)> body);

} // namespace qfuse

#endif // QFUSE_DIALECT_TRANSFORMS_ENTRIES_H
