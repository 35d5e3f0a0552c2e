//===- Ops.h - The ops of the qfuse dialect -------------------------------===//

#ifndef QFUSE_DIALECT_OPS_H
#define QFUSE_DIALECT_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "qfuse/Dialect/WeightType.h"
#include "qfuse/Support/Names.h"

namespace qfuse {
/// Marks the ops of RowOps.td's `QFuse_RowOp`.
template <typename Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as upstream's are.
struct RowWise : mlir::OpTrait::TraitBase<Op, RowWise> {};
} // namespace qfuse

#define GET_OP_CLASSES
#include "qfuse/Dialect/Ops.h.inc"

namespace qfuse {

/// The last dimension of a tensor or memref.
inline int64_t widthOf(mlir::Value rows) {
  return mlir::cast<mlir::ShapedType>(rows.getType()).getShape().back();
}

/// False for a dynamic size.
inline bool divides(int64_t part, int64_t whole) {
  return part > 0 && whole > 0 && whole % part == 0;
}

inline int64_t bitsIn(mlir::VectorType type) {
  return type.getNumElements() * type.getElementTypeBitWidth();
}

} // namespace qfuse

#endif // QFUSE_DIALECT_OPS_H
