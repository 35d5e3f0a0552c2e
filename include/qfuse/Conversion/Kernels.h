//===- Kernels.h - A GPU's kernels, for each API ----------------*- C++ -*-===//

#ifndef QFUSE_CONVERSION_KERNELS_H
#define QFUSE_CONVERSION_KERNELS_H

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace qfuse {

/// Replaces the function by a `spirv.module` with the entry point "main".
mlir::LogicalResult convertKernelToSpirv(mlir::gpu::GPUFuncOp kernel);

/// Turns `qfuse.launch` and `qfuse.on_device` into calls of the runtime.
void populateLaunchPatterns(const mlir::LLVMTypeConverter &types,
                            mlir::RewritePatternSet &patterns);

} // namespace qfuse

#endif // QFUSE_CONVERSION_KERNELS_H
