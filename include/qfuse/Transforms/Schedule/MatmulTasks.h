//===- MatmulTasks.h - The tasks that pack and multiply -------------------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_MATMULTASKS_H
#define QFUSE_TRANSFORMS_SCHEDULE_MATMULTASKS_H

#include "qfuse/Dialect/Ops.h"
#include "qfuse/Target/KernelPlan.h"
#include "qfuse/Transforms/IndexBuilder.h"

namespace qfuse {

/// Erases the layers' functions, appends the symbols that `build` makes for
/// each kernel, and lists those in each parameter's `entries`.
mlir::LogicalResult
replaceLayers(mlir::ModuleOp module, const Target &target,
              function_ref<SmallVector<mlir::Operation *>(KernelOp)> build);

/// The kernel's own, or else the usual ones for the module's CPU, with panels
/// cut to fit the cache.
SmallVector<Tile> getTiles(KernelOp kernel, const InstructionSet &isa);

/// How many packed rows the tiles read, for so many `rows`.
mlir::Value countSlots(IndexBuilder &b, ArrayRef<Tile> tiles, mlir::Value rows);

/// A parallel loop, in tasks of a few rows.
void forEachRow(IndexBuilder &b, mlir::Value rows,
                function_ref<void(mlir::Value)> body);

/// A `qfuse.pack_row` for one kernel, with its weights only if it needs them.
void packRow(IndexBuilder &b, KernelOp kernel, mlir::Value weights,
             mlir::Value input, mlir::Value row, mlir::Value packed,
             mlir::Value slot);

/// The operands of a `qfuse.run`.
struct Strips {
  mlir::Value weights, first, end, packed, rows, output, firstRow;
};

/// Multiplies one panel, with the tiles that suit the rows.
void runStrips(IndexBuilder &b, KernelOp kernel, const InstructionSet &isa,
               const Strips &strips);

/// How much of the thread's scratch memory that takes, from its start on.
int64_t getStagingBytes(KernelOp kernel, const InstructionSet &isa);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_MATMULTASKS_H
