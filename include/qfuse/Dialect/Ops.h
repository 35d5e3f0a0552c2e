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

/// How much of an input one element of an op's result needs, least first.
enum class Access : uint8_t { Element, Row, Whole };

/// Behind Interfaces.td's `QFuse_Splits`.
template <Split Only>
struct Splits {
  template <typename Op>
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as upstream's are.
  struct Impl : mlir::OpTrait::TraitBase<Op, Impl> {
    bool canSplit(Split split) { return split == Only; }
    Access getAccess(mlir::Value) {
      return Only == Split::Rows ? Access::Row : Access::Whole;
    }
  };
};

} // namespace qfuse

#include "qfuse/Dialect/Interfaces.h.inc"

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
