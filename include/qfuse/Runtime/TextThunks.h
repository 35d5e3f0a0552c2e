//===- TextThunks.h - How objects share the C API of text -----------------===//
//
// As in Thunks.h, this layout is frozen, and a later release may append to it.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_TEXTTHUNKS_H
#define QFUSE_RUNTIME_TEXTTHUNKS_H

#include "qfuse/Runtime/Thunks.h"

#include "qfuse/ABI/TextApi.h"

#include "qfuse/ABI/AdapterApi.h"
#include "qfuse/ABI/EmbedApi.h"

namespace qfuse::runtime {

struct TextFunctions {
  size_t size;
  decltype(&qfuse_tokenize) tokenize;
  decltype(&qfuse_render) render;
  decltype(&qfuse_render_tokens) renderTokens;
  decltype(&qfuse_decoder_create) createDecoder;
  decltype(&qfuse_decoder_destroy) destroyDecoder;
  decltype(&qfuse_decode) decode;
  decltype(&qfuse_find_stop) findStop;
  decltype(&qfuse_model_sampling) describeSampling;
  decltype(&qfuse_sampler_create) createSampler;
  decltype(&qfuse_sampler_destroy) destroySampler;
  decltype(&qfuse_sample) sample;
  decltype(&qfuse_chat_create) createChat;
  decltype(&qfuse_chat_destroy) destroyChat;
  decltype(&qfuse_chat_configure) configureChat;
  decltype(&qfuse_chat_add) addMessage;
  decltype(&qfuse_chat_set) setMessages;
  decltype(&qfuse_chat_next) makePiece;
  // QFUSE_API_2_ADAPTERS.
  decltype(&qfuse_model_adapter) nameAdapter;
  decltype(&qfuse_context_set_adapter) setContextAdapter;
  decltype(&qfuse_context_adapter) nameContextAdapter;
  decltype(&qfuse_chat_set_adapter) setChatAdapter;
  // QFUSE_API_2_EMBED, of the same release.
  decltype(&qfuse_embedding_describe) describeEmbedding;
  decltype(&qfuse_embed) embed;
  decltype(&qfuse_rerank) rerank;
};

} // namespace qfuse::runtime

// NOLINTNEXTLINE(readability-identifier-naming): kTextSymbol.
extern "C" const qfuse::runtime::TextFunctions qfuse_text_functions;

/// Each object's own decoder, sampler and chat derive from these.
struct qfuse_decoder {
  const qfuse::runtime::TextFunctions *functions;
};
struct qfuse_sampler {
  const qfuse::runtime::TextFunctions *functions;
};
struct qfuse_chat {
  const qfuse::runtime::TextFunctions *functions;
};

#endif // QFUSE_RUNTIME_TEXTTHUNKS_H
