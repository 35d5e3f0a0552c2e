//===- ForwardToLinalg.h - The forward pass's formulas --------------------===//

#ifndef QFUSE_CONVERSION_FORWARDTOLINALG_H
#define QFUSE_CONVERSION_FORWARDTOLINALG_H

#include "mlir/IR/PatternMatch.h"

namespace qfuse {

/// For the ops of ForwardOps.td. `qfuse.embed` must have an f32 weight.
void populateForwardToLinalgPatterns(mlir::RewritePatternSet &patterns);

} // namespace qfuse

#endif // QFUSE_CONVERSION_FORWARDTOLINALG_H
