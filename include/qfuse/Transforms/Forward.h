//===- Forward.h - The functions of a forward pass ------------------------===//

#ifndef QFUSE_TRANSFORMS_FORWARD_H
#define QFUSE_TRANSFORMS_FORWARD_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// Whether it belongs to an entry, and is still on tensors.
bool isForwardFunction(mlir::func::FuncOp function);
SmallVector<mlir::func::FuncOp> getForwardFunctions(mlir::ModuleOp module);

/// Whether there is a `qfuse.entry`.
bool hasForward(mlir::ModuleOp module);

/// Whether a value is a weight or an array in the weights file.
bool isStoredValue(mlir::Value value);

/// Replaces the call by `body`, that of its callee.
void inlineCall(mlir::func::CallOp call, mlir::Block &body);

/// Leaves just the layers. Works at any stage.
void dropForward(mlir::ModuleOp module);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_FORWARD_H
