//===- Unfinished.h - Downloads that are still partly zeros ---------------===//
//
// Some tools give a download its full size at once and then fill it, from the
// start or in several streams. Safetensors has no checksums, and models have
// zeros too: unused tokens, pruned channels, fresh biases. But those follow
// their tensors' rows, and a download stops anywhere.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_CHECKPOINT_UNFINISHED_H
#define QFUSE_CHECKPOINT_UNFINISHED_H

#include "qfuse/Checkpoint/Checkpoint.h"

namespace qfuse {

/// Reads a few thousand samples of each file, and the zeros around them.
Error refuseUnfinished(const Checkpoint &checkpoint);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_UNFINISHED_H
