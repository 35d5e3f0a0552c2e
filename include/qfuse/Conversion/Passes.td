//===- Passes.td - Passes between dialects --------------------------------===//

#ifndef QFUSE_CONVERSION_PASSES_TD
#define QFUSE_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertQuantToQFusePass : Pass<"convert-quant-to-qfuse", "::mlir::ModuleOp"> {
  let summary = "Turn the constants of a user's graph into layers and arrays";
  let description = [{
    In each forward function, a product of rows and a constant matrix becomes a
    `qfuse.matmul`, in whichever op of linalg it is written and through any
    transposes and broadcasts. The matrix is floats, or the `quant.dcast` of a
    constant that is per tensor, per axis or sub-channel. It becomes a
    `qfuse.param`, with any constant bias, and gets a layer's function.

    Every other `quant.qcast` and `quant.dcast` becomes a formula, and other
    tensors of f32 become arrays.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::func::FuncDialect"];
}

def ConvertQFuseToLinalgPass : Pass<"convert-qfuse-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Expand resolved or fused layers into plain linalg";
  let description = [{
    The reference semantics: each weight is dequantized whole, in f32, and
    multiplied by `linalg.matmul`. A weight is reached through
    `qfuse.components`, except that one with `values` becomes constants, which
    leaves nothing of this dialect. The ops of a forward pass become their
    formulas, with attention over an empty cache. A weight with a codebook,
    sides or wide codes is an error.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
}

def LowerKernelsPass : Pass<"qfuse-lower-kernels", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Lower a GPU's kernel to NVVM, or for Vulkan to SPIR-V";
  let description = [{
    This lowers the device ops, and leaves the rest to upstream's patterns. For
    SPIR-V it also gives a loop that runs no times its results, and rounds to
    f16 in the same way on every device.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::scf::SCFDialect", "::mlir::spirv::SPIRVDialect"];
}

def ConvertQFuseToLLVMPass : Pass<"convert-qfuse-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lower generated code to the LLVM dialect";
  let description = [{
    `qfuse.parallel` and `qfuse.launch` become calls of the runtime, entry points get a C
    interface, and functions get their instruction set's features. The
    ops that only declare, such as `qfuse.param`, stay for the driver.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::cf::ControlFlowDialect"];
}

#endif // QFUSE_CONVERSION_PASSES_TD
