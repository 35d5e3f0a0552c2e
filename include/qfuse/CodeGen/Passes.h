//===- Passes.h - Passes that generate vector code ------------------------===//

#ifndef QFUSE_CODEGEN_PASSES_H
#define QFUSE_CODEGEN_PASSES_H

#include "mlir/Pass/Pass.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

#define GEN_PASS_DECL
#include "qfuse/CodeGen/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "qfuse/CodeGen/Passes.h.inc"

} // namespace qfuse

#endif // QFUSE_CODEGEN_PASSES_H
