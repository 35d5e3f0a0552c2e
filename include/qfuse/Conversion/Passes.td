//===- Passes.td - Passes between dialects --------------------------------===//

#ifndef QFUSE_CONVERSION_PASSES_TD
#define QFUSE_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertQuantToQFusePass : Pass<"convert-quant-to-qfuse", "::mlir::ModuleOp"> {
  let summary = "Turn constant `!quant.uniform` weights into parameters";
  let description = [{
    Takes a `quant.dcast` of a `quant.scast` of a constant, per tensor, per axis
    or sub-channel, that feeds a `linalg.matmul`. The codes, scales and zero
    points move into a `qfuse.param` named after the function, and the graph
    becomes what resolving a checkpoint gives.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::tensor::TensorDialect"];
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

def GenerateKernelsPass : Pass<"qfuse-generate-kernels", "::mlir::ModuleOp"> {
  let summary = "Generate the loop nests behind `qfuse.run`, `pack_row`, `add_outliers` and `lookup`";
  let description = [{
    Builds one function for each kernel, instruction set and tile, from `scf`,
    `vector` and the tile ops, and calls it. The target gives the width of the
    vectors and of the sums; no instruction is named yet.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::arith::ArithDialect",
    "::mlir::func::FuncDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

def GenerateForwardPass : Pass<"qfuse-generate-forward", "::mlir::ModuleOp"> {
  let summary = "Generate vector code for row ops and attention";
  let description = [{
    Row ops and `qfuse.append` become loops in place, and each distinct
    `qfuse.attend` a function. Nothing calls libm.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def GenerateGpuKernelsPass : Pass<"qfuse-generate-gpu-kernels", "::mlir::ModuleOp"> {
  let summary = "Generate the function behind each `qfuse.launch`";
  let description = [{
    Builds one `gpu.module` with a function of each launch's name, from `gpu`,
    `nvgpu` and `nvvm`. It takes the layer's weights, the input and the output
    as bytes; the rows; N; and whether the output is f32.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::nvgpu::NVGPUDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

def LowerTilesPass : Pass<"qfuse-lower-tiles", "::mlir::ModuleOp"> {
  let summary = "Lower the tile ops by each function's instruction set";
  let description = [{
    An op becomes the intrinsic that the target's table names, or else its
    portable definition in `arith`. An instruction set that is listed in
    `qfuse.emulated` always takes the definitions.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::vector::VectorDialect"];
}

def ConvertQFuseToLLVMPass : Pass<"convert-qfuse-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lower generated code to the LLVM dialect";
  let description = [{
    `qfuse.parallel` becomes a call of the runtime, entry points get a C
    interface, and functions get their instruction set's features. The
    ops that only declare, such as `qfuse.param`, stay for the driver.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::cf::ControlFlowDialect"];
}

#endif // QFUSE_CONVERSION_PASSES_TD
