//===- Passes.td - Passes that generate vector code -----------------------===//

#ifndef QFUSE_CODEGEN_PASSES_TD
#define QFUSE_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

def GenerateKernelsPass : Pass<"qfuse-generate-kernels", "::mlir::ModuleOp"> {
  let summary = "Generate the loop nests behind `qfuse.run`, `pack_row`, `add_outliers` and `lookup`";
  let description = [{
    Builds one function for each kernel, instruction set and tile, from `scf`,
    `vector` and the tile ops, and calls it. The target gives the width of the
    vectors and of the sums. Only a panel for AMX names its instructions yet,
    in the `amx` dialect.
  }];
  let dependentDialects = ["::qfuse::QFuseDialect", "::mlir::amx::AMXDialect",
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

def GenerateForwardPass : Pass<"qfuse-generate-forward", "::mlir::ModuleOp"> {
  let summary = "Generate vector code for formulas, attention and the recurrences";
  let description = [{
    Each `qfuse.slice` and each task of a kernel op becomes loops in place, but
    each distinct `qfuse.attend` a function. Nothing calls libm, so an op that
    would is an error: `arith.remf`, and all but exact functions of f64.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def GenerateGpuKernelsPass : Pass<"qfuse-generate-gpu-kernels", "::mlir::ModuleOp"> {
  let summary = "Generate a kernel for each tile of each `qfuse.program`";
  let description = [{
    A kernel is a `gpu.module` with one function, which takes the program's
    words and gives its shared memory in `qfuse.scratch`. It is the same for any
    GPU, from `scf`, `arith` and the device ops. Only a product names the
    instructions of its method: `nvvm` for `mma`, and `spirv` for matrices.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::spirv::SPIRVDialect", "::mlir::vector::VectorDialect"];
}

def LowerTilesPass : Pass<"qfuse-lower-tiles", "::mlir::ModuleOp"> {
  let summary = "Lower the tile ops by each function's instruction set";
  let description = [{
    An op becomes the intrinsic that the target's table names, or else its
    portable definition in `arith`. An instruction set that is listed in
    `qfuse.emulated` always takes the definitions, and its `amx` ops become
    loops over memory.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

#endif // QFUSE_CODEGEN_PASSES_TD
