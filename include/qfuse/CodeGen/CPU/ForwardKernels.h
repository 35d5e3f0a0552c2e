//===- ForwardKernels.h - Formulas and kernel ops -------------------------===//

#ifndef QFUSE_CODEGEN_CPU_FORWARDKERNELS_H
#define QFUSE_CODEGEN_CPU_FORWARDKERNELS_H

#include "qfuse/CodeGen/CPU/FloatBuilder.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// The loops of a formula. Fails with an error at an op that has no vector
/// form.
mlir::LogicalResult generate(FloatBuilder &b, SliceOp op);

/// Each builds, where `b` stands, what one task of a kernel op does.
void generate(FloatBuilder &b, ConvolveColumnsOp op);
void generate(FloatBuilder &b, DeltaColumnsOp op);
void generate(FloatBuilder &b, AppendOp op);
void generate(FloatBuilder &b, JoinSpansOp op);

/// The transform that `countTurned` describes.
mlir::Value turn(FloatBuilder &b, mlir::Value vector);

/// Fills in a function whose arguments are `op`'s operands.
void buildAttention(FloatBuilder &b, AttendOp::Adaptor op);

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_FORWARDKERNELS_H
