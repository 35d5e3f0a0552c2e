//===- Dialect.h - The dialect, its attributes and types ------------------===//

#ifndef QFUSE_DIALECT_DIALECT_H
#define QFUSE_DIALECT_DIALECT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "qfuse/ABI/Abi.h"
#include "qfuse/Quant/WeightLayout.h"

#include "qfuse/Dialect/Dialect.h.inc"
#include "qfuse/Dialect/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qfuse/Dialect/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "qfuse/Dialect/Types.h.inc"

namespace qfuse {

/// For the helpers that reach `qfuse.*` attributes. Loads the dialect.
inline QFuseDialect &getDialect(mlir::Operation *op) {
  return *op->getContext()->getOrLoadDialect<QFuseDialect>();
}

} // namespace qfuse

#endif // QFUSE_DIALECT_DIALECT_H
