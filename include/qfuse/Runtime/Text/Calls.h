//===- Calls.h - What the C calls of text share ---------------------------===//

#ifndef QFUSE_RUNTIME_TEXT_CALLS_H
#define QFUSE_RUNTIME_TEXT_CALLS_H

#include "qfuse/Runtime/Text/Machine.h"
#include "qfuse/Runtime/Text/Tokenizer.h"
#include "qfuse/Runtime/TextThunks.h"

/// The runtime has no <new>.
struct InPages {
  void *data;
};
inline void *operator new(size_t, InPages place) { return place.data; }

namespace qfuse::text {

using runtime::fail;

/// What a call cannot do without. Each includes those before it.
enum class Needs : uint8_t { Nothing, Tokenizer, Template };
qfuse_status findTables(qfuse_model *model, Needs needs, Tables &tables);
qfuse_model_info describe(const qfuse_model *model);

/// Refuses what is too long, or not UTF-8.
qfuse_status checkText(const char *what, Bytes text);
/// These turn a problem into a status.
qfuse_status report(const Machine &machine);
qfuse_status report(const Tokenizer &tokenizer);
qfuse_status report(Arena &lasting);

/// A handle lives in pages of its own. Null if there are none.
template <typename Handle>
Handle *createHandle() {
  runtime::Pages pages = runtime::allocatePages(sizeof(Handle));
  if (!pages.data)
    return nullptr;
  auto *handle = new (InPages{pages.data}) Handle;
  handle->functions = &qfuse_text_functions;
  return handle;
}
template <typename Handle>
void destroyHandle(Handle *handle) {
  handle->~Handle();
  runtime::releasePages({reinterpret_cast<uint8_t *>(handle), sizeof(Handle)});
}

// In Sampler.cpp.
qfuse_status describeSampling(qfuse_model *model, qfuse_sampling *sampling);
qfuse_status createSampler(qfuse_model *model, const qfuse_sampling *sampling,
                           qfuse_sampler **result);
void destroySampler(qfuse_sampler *sampler);
qfuse_status sample(qfuse_sampler *sampler, qfuse_draw *draw);

// In Passages.cpp.
qfuse_status embed(qfuse_model *model, const qfuse_passages *passages);
qfuse_status rerank(qfuse_model *model, const char *query, int64_t querySize,
                    const qfuse_passages *passages);

// In Chat.cpp.
qfuse_status createChat(qfuse_model *model, const qfuse_chat_options *options,
                        qfuse_chat **result);
void destroyChat(qfuse_chat *chat);
qfuse_status configureChat(qfuse_chat *chat, const qfuse_chat_options *options);
qfuse_status addMessage(qfuse_chat *chat, const char *role, const char *text);
qfuse_status setMessages(qfuse_chat *chat, const char *messages);
qfuse_status setChatAdapter(qfuse_chat *chat, const char *name);
qfuse_status makePiece(qfuse_chat *chat, qfuse_piece *piece);

} // namespace qfuse::text

#endif // QFUSE_RUNTIME_TEXT_CALLS_H
