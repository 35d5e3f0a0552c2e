//===- Rounding.h - Quantizing a float checkpoint -------------------------===//

#ifndef QFUSE_DIALECT_TRANSFORMS_ROUNDING_H
#define QFUSE_DIALECT_TRANSFORMS_ROUNDING_H

#include "qfuse/Dialect/IR/Ops.h"

namespace qfuse {

/// On a module whose tensors are floats that its rules are to quantize. It
/// names the codec whose way of rounding the packer follows.
constexpr llvm::StringLiteral kRoundingAttrName = "qfuse.rounding";

} // namespace qfuse

#endif // QFUSE_DIALECT_TRANSFORMS_ROUNDING_H
