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
