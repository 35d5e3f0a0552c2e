//===- Forward.h - The functions of a forward pass ------------------------===//

#ifndef QFUSE_TRANSFORMS_FORWARD_H
#define QFUSE_TRANSFORMS_FORWARD_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// Whether it belongs to the forward pass, and is not a layer.
bool isPart(mlir::func::FuncOp function);
SmallVector<mlir::func::FuncOp> getParts(mlir::ModuleOp module);

/// Whether there is a `qfuse.forward` or a `qfuse.tower`.
bool hasForward(mlir::ModuleOp module);

/// Leaves just the layers. Works at any stage.
void dropForward(mlir::ModuleOp module);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_FORWARD_H
