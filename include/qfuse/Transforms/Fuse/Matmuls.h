//===- Matmuls.h - Layers in upstream's ops -------------------------------===//

#ifndef QFUSE_TRANSFORMS_FUSE_MATMULS_H
#define QFUSE_TRANSFORMS_FUSE_MATMULS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// Marks the `arith.addf` by which fusion adds what a matmul started from, to
/// tell it from an addition that the author wrote.
constexpr llvm::StringLiteral kStartAttrName = "qfuse.start";

/// Whether a matmul starts from nothing. An empty tensor may be taken to hold
/// anything, so zeros too.
bool isZeros(mlir::Value init);

/// The function y = x W^T + bias of a parameter, in `linalg`.
mlir::func::FuncOp buildLayer(mlir::ImplicitLocOpBuilder &b, ParamOp param);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_FUSE_MATMULS_H
