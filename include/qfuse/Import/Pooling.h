//===- Pooling.h - How a checkpoint makes embeddings ----------------------===//

#ifndef QFUSE_IMPORT_POOLING_H
#define QFUSE_IMPORT_POOLING_H

#include "qfuse/Checkpoint/Checkpoint.h"

namespace qfuse {

/// What sentence-transformers' files say, or a GGUF file's keys.
struct Pooling {
  /// `config` is the path of the model's config, and `checkpoint` may be null.
  static Expected<Pooling> read(const Checkpoint *checkpoint, StringRef config);

  /// As in `#qfuse.pooling`; empty if the checkpoint names none.
  std::vector<std::string> modes;
  bool normalizes = false;
  int64_t maxTokens = INT32_MAX;
  std::string prompt;
};

} // namespace qfuse

#endif // QFUSE_IMPORT_POOLING_H
