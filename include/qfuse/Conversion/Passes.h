//===- Passes.h - Passes between dialects ---------------------------------===//

#ifndef QFUSE_CONVERSION_PASSES_H
#define QFUSE_CONVERSION_PASSES_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Pass/Pass.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

#define GEN_PASS_DECL
#include "qfuse/Conversion/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "qfuse/Conversion/Passes.h.inc"

} // namespace qfuse

#endif // QFUSE_CONVERSION_PASSES_H
