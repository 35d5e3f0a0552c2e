//===- TextThunks.cpp - The public functions of text ----------------------===//

#include "qfuse/Runtime/TextThunks.h"

using namespace qfuse::runtime;

static qfuse_status refuseArguments(const char *name) {
  return fail(QFUSE_INVALID_ARGUMENT, name,
              ": a null argument, or a negative count");
}

static qfuse_status refuseRelease(const char *name) {
  return fail(
      QFUSE_NO_FORWARD_PASS, name,
      ": an earlier release compiled this object, which lacks the call");
}

static qfuse_status checkModel(const char *name, const qfuse_model *model,
                               bool hasArguments) {
  if (!model || !hasArguments)
    return refuseArguments(name);
  if (model->functions->size <= offsetof(Functions, text))
    return refuseRelease(name);
  return model->functions->text ? QFUSE_OK
                                : fail(QFUSE_NO_FORWARD_PASS, name,
                                       ": this object has no language model");
}

/// Whether a table has the calls of adapters and embeddings.
static bool hasAdapters(const TextFunctions *text) {
  return text && text->size > offsetof(TextFunctions, nameAdapter);
}
static bool hasAdapters(const Functions *functions) {
  return functions->size > offsetof(Functions, text) &&
         hasAdapters(functions->text);
}

static qfuse_status checkEmbedder(const char *name, const qfuse_model *model,
                                  bool hasArguments) {
  if (qfuse_status status = checkModel(name, model, hasArguments))
    return status;
  return hasAdapters(model->functions) ? QFUSE_OK : refuseRelease(name);
}

static bool isBuffer(const void *data, int64_t count) {
  return count == 0 || (count > 0 && data);
}

// NOLINTBEGIN(readability-identifier-naming): the C API's names.
extern "C" {

[[gnu::weak]] qfuse_status qfuse_tokenize(qfuse_model *model, const char *text,
                                          int64_t size, uint32_t flags,
                                          int32_t *tokens, int64_t capacity,
                                          int64_t *count) {
  if (qfuse_status status = checkModel(__func__, model,
                                       (text || size == 0) &&
                                           isBuffer(tokens, capacity) && count))
    return status;
  return model->functions->text->tokenize(model, text, size, flags, tokens,
                                          capacity, count);
}

[[gnu::weak]] qfuse_status qfuse_render(qfuse_model *model,
                                        const char *messages,
                                        const char *variables, char *text,
                                        int64_t capacity, int64_t *count) {
  if (qfuse_status status = checkModel(
          __func__, model, messages && isBuffer(text, capacity) && count))
    return status;
  return model->functions->text->render(model, messages, variables, text,
                                        capacity, count);
}

[[gnu::weak]] qfuse_status
qfuse_render_tokens(qfuse_model *model, const char *messages,
                    const char *variables, int32_t *tokens, int64_t capacity,
                    int64_t *count) {
  if (qfuse_status status = checkModel(
          __func__, model, messages && isBuffer(tokens, capacity) && count))
    return status;
  return model->functions->text->renderTokens(model, messages, variables,
                                              tokens, capacity, count);
}

[[gnu::weak]] qfuse_status qfuse_decoder_create(qfuse_model *model,
                                                qfuse_decoder **decoder) {
  if (decoder)
    *decoder = nullptr;
  if (qfuse_status status = checkModel(__func__, model, decoder))
    return status;
  return model->functions->text->createDecoder(model, decoder);
}

[[gnu::weak]] void qfuse_decoder_destroy(qfuse_decoder *decoder) {
  if (decoder)
    decoder->functions->destroyDecoder(decoder);
}

[[gnu::weak]] qfuse_status qfuse_decode(qfuse_decoder *decoder,
                                        const int32_t *tokens, int64_t count,
                                        int32_t is_last, const char **text,
                                        int64_t *size) {
  if (!decoder || !isBuffer(tokens, count) || !text || !size)
    return refuseArguments(__func__);
  return decoder->functions->decode(decoder, tokens, count, is_last, text,
                                    size);
}

[[gnu::weak]] qfuse_status qfuse_find_stop(qfuse_model *model, const char *text,
                                           int64_t size,
                                           const char *const *stops,
                                           int64_t stop_count, int64_t *shown,
                                           int32_t *found) {
  if (qfuse_status status = checkModel(
          __func__, model,
          isBuffer(text, size) &&
              isBuffer(static_cast<const void *>(stops), stop_count) && shown &&
              found))
    return status;
  return model->functions->text->findStop(model, text, size, stops, stop_count,
                                          shown, found);
}

[[gnu::weak]] qfuse_status qfuse_model_sampling(qfuse_model *model,
                                                qfuse_sampling *sampling) {
  if (qfuse_status status = checkModel(__func__, model, sampling))
    return status;
  return model->functions->text->describeSampling(model, sampling);
}

[[gnu::weak]] qfuse_status qfuse_sampler_create(qfuse_model *model,
                                                const qfuse_sampling *sampling,
                                                qfuse_sampler **sampler) {
  if (sampler)
    *sampler = nullptr;
  if (qfuse_status status = checkModel(__func__, model, sampler))
    return status;
  return model->functions->text->createSampler(model, sampling, sampler);
}

[[gnu::weak]] void qfuse_sampler_destroy(qfuse_sampler *sampler) {
  if (sampler)
    sampler->functions->destroySampler(sampler);
}

[[gnu::weak]] qfuse_status qfuse_sample(qfuse_sampler *sampler,
                                        qfuse_draw *draw) {
  if (!sampler || !draw)
    return refuseArguments(__func__);
  return sampler->functions->sample(sampler, draw);
}

[[gnu::weak]] qfuse_status qfuse_chat_create(qfuse_model *model,
                                             const qfuse_chat_options *options,
                                             qfuse_chat **chat) {
  if (chat)
    *chat = nullptr;
  if (qfuse_status status = checkModel(__func__, model, chat))
    return status;
  return model->functions->text->createChat(model, options, chat);
}

[[gnu::weak]] void qfuse_chat_destroy(qfuse_chat *chat) {
  if (chat)
    chat->functions->destroyChat(chat);
}

[[gnu::weak]] qfuse_status
qfuse_chat_configure(qfuse_chat *chat, const qfuse_chat_options *options) {
  if (!chat)
    return refuseArguments(__func__);
  return chat->functions->configureChat(chat, options);
}

[[gnu::weak]] qfuse_status qfuse_chat_add(qfuse_chat *chat, const char *role,
                                          const char *text) {
  if (!chat || !role || !text)
    return refuseArguments(__func__);
  return chat->functions->addMessage(chat, role, text);
}

[[gnu::weak]] qfuse_status qfuse_chat_set(qfuse_chat *chat,
                                          const char *messages) {
  if (!chat || !messages)
    return refuseArguments(__func__);
  return chat->functions->setMessages(chat, messages);
}

[[gnu::weak]] qfuse_status qfuse_chat_next(qfuse_chat *chat,
                                           qfuse_piece *piece) {
  if (!chat || !piece)
    return refuseArguments(__func__);
  return chat->functions->makePiece(chat, piece);
}

[[gnu::weak]] const char *qfuse_model_adapter(const qfuse_model *model,
                                              int64_t index) {
  return model && hasAdapters(model->functions)
             ? model->functions->text->nameAdapter(model, index)
             : nullptr;
}

[[gnu::weak]] int64_t qfuse_model_adapter_count(const qfuse_model *model) {
  int64_t count = 0;
  while (qfuse_model_adapter(model, count))
    ++count;
  return count;
}

[[gnu::weak]] qfuse_status qfuse_context_set_adapter(qfuse_context *context,
                                                     const char *name) {
  if (!context || !name)
    return refuseArguments(__func__);
  return hasAdapters(context->functions)
             ? context->functions->text->setContextAdapter(context, name)
             : refuseRelease(__func__);
}

[[gnu::weak]] const char *qfuse_context_adapter(const qfuse_context *context) {
  return context && hasAdapters(context->functions)
             ? context->functions->text->nameContextAdapter(context)
             : "";
}

[[gnu::weak]] qfuse_status qfuse_chat_set_adapter(qfuse_chat *chat,
                                                  const char *name) {
  if (!chat || !name)
    return refuseArguments(__func__);
  return hasAdapters(chat->functions)
             ? chat->functions->setChatAdapter(chat, name)
             : refuseRelease(__func__);
}

[[gnu::weak]] qfuse_status
qfuse_embedding_describe(const qfuse_model *model, qfuse_embedding_info *info) {
  if (qfuse_status status = checkEmbedder(__func__, model, info))
    return status;
  return model->functions->text->describeEmbedding(model, info);
}

[[gnu::weak]] qfuse_status qfuse_embed(qfuse_model *model,
                                       const qfuse_passages *passages) {
  if (qfuse_status status = checkEmbedder(__func__, model, passages))
    return status;
  return model->functions->text->embed(model, passages);
}

[[gnu::weak]] qfuse_status qfuse_rerank(qfuse_model *model, const char *query,
                                        int64_t query_size,
                                        const qfuse_passages *passages) {
  if (qfuse_status status = checkEmbedder(__func__, model, passages))
    return status;
  return model->functions->text->rerank(model, query, query_size, passages);
}
}
// NOLINTEND(readability-identifier-naming)
