//===- Tuning.h - The file that qfuse tune writes ---------------*- C++ -*-===//

#ifndef QFUSE_DRIVER_TUNING_H
#define QFUSE_DRIVER_TUNING_H

#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Dialect/Ops.h"
#include "qfuse/Target/GPU/Gpu.h"

namespace qfuse {

/// The tile as MLIR prints it.
std::string spellTile(const WarpTile &tile, mlir::MLIRContext *context);

void setTiles(KernelOp kernel, StringRef target, ArrayRef<WarpTile> tiles);

/// Gives each kernel of a module that is laid out the tiles that the file has
/// under its name, if any.
Error applyTuning(mlir::ModuleOp module, StringRef path, Log &log);

} // namespace qfuse

#endif // QFUSE_DRIVER_TUNING_H
