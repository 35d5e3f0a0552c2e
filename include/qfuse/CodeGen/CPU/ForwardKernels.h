//===- ForwardKernels.h - Formulas and kernel ops -------------------------===//

#ifndef QFUSE_CODEGEN_CPU_FORWARDKERNELS_H
#define QFUSE_CODEGEN_CPU_FORWARDKERNELS_H

#include "qfuse/CodeGen/CPU/FloatBuilder.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// The loops of a formula. Fails with an error at an op that has no vector
/// form.
mlir::LogicalResult generate(FloatBuilder &b, SliceOp op);

/// What a scalar op of `arith` or `math` does, on vectors of one length. Floats
/// of 16 bits are held as f32. Null if there is no such code.
mlir::Value buildOnVectors(FloatBuilder &b, mlir::Operation *op,
                           ArrayRef<mlir::Value> operands);
bool isHalfFloat(mlir::Type element);

/// Each builds, where `b` stands, what one task of a kernel op does.
void generate(FloatBuilder &b, ConvolveColumnsOp op);
void generate(FloatBuilder &b, DeltaColumnsOp op);
void generate(FloatBuilder &b, AppendOp op);
void generate(FloatBuilder &b, JoinSpansOp op);

/// An int8 cache holds its keys turned, so that one large element does not
/// coarsen the rest. Queries turn alike, which multiplies each score by this.
int64_t countTurned(const runtime::CacheLayout &layout);
/// The Walsh-Hadamard transform of so many floats.
mlir::Value turn(FloatBuilder &b, mlir::Value vector);

/// Fills in a function whose arguments are `op`'s operands.
void buildAttention(FloatBuilder &b, AttendOp::Adaptor op);

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_FORWARDKERNELS_H
