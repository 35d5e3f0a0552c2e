//===- Passes.h - Passes within the dialect -------------------------------===//

#ifndef QFUSE_TRANSFORMS_PASSES_H
#define QFUSE_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// For an option of type Activations.
inline llvm::cl::ValuesClass activationsValues() {
  return llvm::cl::values(
      clEnumValN(Activations::Int8, "int8", "round inputs to int8, in blocks"),
      clEnumValN(Activations::F32, "f32", "multiply in f32"),
      clEnumValN(Activations::F16, "f16", "on a GPU, multiply in f16"),
      clEnumValN(Activations::BF16, "bf16", "on a GPU, multiply in bf16"));
}

#define GEN_PASS_DECL
#include "qfuse/Transforms/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "qfuse/Transforms/Passes.h.inc"

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_PASSES_H
