//===- StopTokens.h - The tokens that end a model's answer ----------------===//

#ifndef QFUSE_CHECKPOINT_STOPTOKENS_H
#define QFUSE_CHECKPOINT_STOPTOKENS_H

#include "qfuse/Checkpoint/Json.h"

namespace qfuse {

/// Publishers spread these over several files, each of which may lack some. In
/// this order: those of generation_config.json, those of the `model` config,
/// the tokenizer's own, and the end of a turn in the chat template.
Expected<std::vector<int32_t>>
readStopTokens(const Document &model, ArrayRef<std::string> folders, Log &log);

/// The same from a GGUF file's keys.
std::vector<int32_t> findStopTokens(const SortedJson &metadata);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_STOPTOKENS_H
