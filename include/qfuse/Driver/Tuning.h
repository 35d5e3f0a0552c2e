//===- Tuning.h - The file that qfuse tune writes ---------------*- C++ -*-===//

#ifndef QFUSE_DRIVER_TUNING_H
#define QFUSE_DRIVER_TUNING_H

#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Dialect/Ops.h"
#include "qfuse/Target/GPU/Gpu.h"

namespace qfuse {

/// A Tile or a WarpTile, as MLIR prints it.
template <typename AnyTile>
std::string spellTile(const AnyTile &tile, mlir::MLIRContext *context) {
  return formatv("{0}", mlir::Attribute(tile.getAttr(context)));
}

/// The kernel's name and activations, which are its key in the file.
std::string getTuningKey(KernelOp kernel);

/// `target` is an instruction set or a GPU. Returns whether the kernel is still
/// valid.
bool setTiles(KernelOp kernel, StringRef target, mlir::ArrayAttr tiles);

/// Gives each kernel of a module that is laid out the tiles that the file has
/// under its key, if any.
Error applyTuning(mlir::ModuleOp module, StringRef path, Log &log);

} // namespace qfuse

#endif // QFUSE_DRIVER_TUNING_H
