//===- Matmuls.h - Recognising a matmul's weight --------------------------===//

#ifndef QFUSE_TRANSFORMS_FUSE_MATMULS_H
#define QFUSE_TRANSFORMS_FUSE_MATMULS_H

#include "mlir/IR/Value.h"

#include <optional>

namespace qfuse {

/// Marks the `arith.addf` by which fusion adds what a matmul started from, to
/// tell it from an addition that the author wrote.
constexpr llvm::StringLiteral kStartAttrName = "qfuse.start";

struct MatmulWeight {
  /// What the right operand was made from, seen through any transposes.
  mlir::Value source;
  /// Whether `source` is K x N rather than N x K.
  bool isTransposed;
};

/// Matches a `linalg.matmul` in f32 whose left operand is M x K.
std::optional<MatmulWeight> matchMatmulWeight(mlir::Operation *op);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_FUSE_MATMULS_H
