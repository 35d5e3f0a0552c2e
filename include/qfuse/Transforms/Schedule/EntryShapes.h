//===- EntryShapes.h - What the runtime must know of an entry -------------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_ENTRYSHAPES_H
#define QFUSE_TRANSFORMS_SCHEDULE_ENTRYSHAPES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// Gives the entry its signature, shapes, limits and checks, which outlive its
/// planned `variants`.
void describeEntry(EntryOp entry, ArrayRef<mlir::func::FuncOp> variants);

/// The workspace for each chunk of an argument's rows, once it is planned.
int64_t getChunkBytes(mlir::func::FuncOp function, unsigned argument);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_ENTRYSHAPES_H
