//===- Schedulable.h - What the scheduling passes take for granted --------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_SCHEDULABLE_H
#define QFUSE_TRANSFORMS_SCHEDULE_SCHEDULABLE_H

#include "qfuse/Dialect/Formula.h"
#include "qfuse/Transforms/Forward.h"

namespace qfuse {

/// Whether the op needs no task: it names memory, or computes a size.
bool isFree(mlir::Operation *op);

/// Refuses, at the op, what IR from a file may get wrong and no op's own
/// verifier can see: unknown ops, and rows that would not fit their buffers.
mlir::LogicalResult checkSchedulable(mlir::ModuleOp module);

/// Whether the op's last place is workspace that it needs only while it runs.
inline bool needsOwnMemory(mlir::Operation *op) {
  return isa<mlir::func::CallOp, AttentionOp, GroupedMatmulOp>(op);
}

/// Null after the function's last.
DispatchOp findNextDispatch(mlir::Operation *op);

/// Whether `--qfuse-find-prologues` has joined a dispatch to the next.
inline bool isPrologue(mlir::Operation *op) {
  return isa<DispatchOp>(op) &&
         getDialect(op).getPrologueAttrHelper().isAttrPresent(op) &&
         findNextDispatch(op);
}

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_SCHEDULABLE_H
