//===- Ops.h - The ops of the qfuse dialect -------------------------------===//

#ifndef QFUSE_DIALECT_IR_OPS_H
#define QFUSE_DIALECT_IR_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "qfuse/Dialect/IR/WeightType.h"
#include "qfuse/Support/Names.h"

#define GET_OP_CLASSES
#include "qfuse/Dialect/IR/Ops.h.inc"

namespace qfuse {

/// The last dimension of a tensor or memref.
inline int64_t widthOf(mlir::Value rows) {
  return mlir::cast<mlir::ShapedType>(rows.getType()).getShape().back();
}

inline int64_t bitsIn(mlir::VectorType type) {
  return type.getNumElements() * type.getElementTypeBitWidth();
}

} // namespace qfuse

#endif // QFUSE_DIALECT_IR_OPS_H
