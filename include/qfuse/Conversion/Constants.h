//===- Constants.h - The constants of a user's graph ----------------------===//

#ifndef QFUSE_CONVERSION_CONSTANTS_H
#define QFUSE_CONVERSION_CONSTANTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// Any uniform type on a tensor, as a row-major grid of equal tiles.
struct Tiling {
  /// None for any other type. A dynamic axis must be within one tile.
  static std::optional<Tiling> of(mlir::Type type);

  /// The tile that holds the element at these indices.
  int64_t locate(ArrayRef<int64_t> indices) const;

  /// For each axis: how many tiles there are, and if several, how long each is.
  SmallVector<int64_t> counts, lengths;
  SmallVector<double> scales;
  SmallVector<int64_t> zeros;
};

/// The elements of an `arith.constant`; null for any other value.
mlir::DenseElementsAttr findElements(mlir::Value value);
/// What the IR calls that constant; empty unless it is a resource.
StringRef findResourceName(mlir::Value value);
/// Refuses a resource that `findElements` cannot read.
mlir::LogicalResult checkResources(mlir::Operation *root);

/// If `op` multiplies by a constant matrix, that becomes a layer, and `op`'s
/// users take a `qfuse.matmul`. `layers` holds the earlier ones, which it may
/// share.
mlir::LogicalResult
extractLayer(mlir::linalg::LinalgOp op, mlir::SymbolTable &symbols,
             llvm::DenseMap<mlir::Attribute, ParamOp> &layers);

/// Turns every cast that is left into formulas on the stored integers.
mlir::LogicalResult expandQuantCasts(mlir::Operation *function);

} // namespace qfuse

#endif // QFUSE_CONVERSION_CONSTANTS_H
