//===- Embed.h - From whole passages to one row each ----------------------===//

#ifndef QFUSE_RUNTIME_EMBED_H
#define QFUSE_RUNTIME_EMBED_H

#include "qfuse/Runtime/Model.h"
#include "qfuse/Runtime/TextThunks.h"

namespace qfuse::runtime {

qfuse_status describeEmbedding(const qfuse_model *model,
                               qfuse_embedding_info *info);

/// Takes passages of `tokens`, for an object with a pooling. `caller` is the C
/// function, for messages.
qfuse_status runPassages(Model &model, const char *caller,
                         const qfuse_passages &passages);

/// Accepts null.
void closePass(Pass *pass);

/// As `evaluateMany`, but an encoder's batches may ask for its logits. This is
/// in Evaluate.cpp.
qfuse_status evaluatePassages(const char *caller,
                              qfuse_context *const *contexts,
                              const qfuse_batch *batches, int64_t count);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_EMBED_H
