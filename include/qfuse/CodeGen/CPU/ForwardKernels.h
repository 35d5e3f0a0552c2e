//===- ForwardKernels.h - Row ops and attention ---------------------------===//

#ifndef QFUSE_CODEGEN_CPU_FORWARDKERNELS_H
#define QFUSE_CODEGEN_CPU_FORWARDKERNELS_H

#include "qfuse/CodeGen/CPU/FloatBuilder.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// Each builds, where `b` stands, what a scheduled op does.
void generate(FloatBuilder &b, RmsNormOp op);
void generate(FloatBuilder &b, LayerNormOp op);
void generate(FloatBuilder &b, RotationOp op);
void generate(FloatBuilder &b, RotateOp op);
void generate(FloatBuilder &b, ColumnsOp op);
void generate(FloatBuilder &b, RepeatOp op);
void generate(FloatBuilder &b, MaskOp op);

void generate(FloatBuilder &b, ActivateOp op);
void generate(FloatBuilder &b, CombineOp op);
void generate(FloatBuilder &b, DecayOp op);

void generate(FloatBuilder &b, SoftmaxOp op);
void generate(FloatBuilder &b, TopKOp op);
void generate(FloatBuilder &b, PickOp op);
void generate(FloatBuilder &b, MixOp op);

void generate(FloatBuilder &b, PatchesOp op);
void generate(FloatBuilder &b, CornersOp op);
void generate(FloatBuilder &b, NearnessOp op);

void generate(FloatBuilder &b, ConvolveColumnsOp op);
void generate(FloatBuilder &b, DeltaColumnsOp op);
void generate(FloatBuilder &b, AppendOp op);

/// Fills in a function whose arguments are `op`'s operands.
void buildAttention(FloatBuilder &b, AttendOp::Adaptor op);

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_FORWARDKERNELS_H
