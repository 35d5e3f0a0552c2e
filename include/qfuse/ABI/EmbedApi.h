/* Embeddings and reranking, for an encoder, or for a decoder whose checkpoint
 * names a pooling. */
#ifndef QFUSE_API_2_EMBED
#define QFUSE_API_2_EMBED

/* NOLINTBEGIN: this is C. */

#ifdef __cplusplus
extern "C" {
#endif

/* Set `size` to sizeof(qfuse_embedding_info) before asking for one. */
typedef struct qfuse_embedding_info {
  uint32_t size;
  int32_t is_normalized; /* Whether each embedding has a length of 1. */
  /* The floats that qfuse_embed and qfuse_rerank give for each passage. One of
   * the two is 0. */
  int64_t width, label_count;
  int64_t max_tokens; /* Of a passage, with its query and special tokens. */
} qfuse_embedding_info;

qfuse_status qfuse_embedding_describe(const qfuse_model *model,
                                      qfuse_embedding_info *info);

/* Start from zeros, and set `size` to sizeof(qfuse_passages). */
typedef struct qfuse_passages {
  uint32_t size;
  int64_t count;
  /* Give one of the two, as [count]. A text is UTF-8, gets the tokenizer's
   * special tokens, and is cut to `max_tokens`. Tokens are taken as they are.
   */
  const char *const *texts;
  const int32_t *const *tokens;
  /* [count]: each one's bytes or tokens. With NULL, a zero ends each text. */
  const int64_t *sizes;
  /* For an encoder's `tokens`: each one's type. With NULL, all are 0. */
  const int32_t *const *types;
  /* [count]: each one's adapter. With NULL, all have the model's first. */
  const char *const *adapters;
  float *results; /* [count, width or label_count]. */
  int64_t
      *token_counts; /* [count], or NULL: how many tokens each one ran as. */
  int (*cancel)(void *context); /* As for a batch. */
  void *cancel_context;
} qfuse_passages;

/* Passages of any lengths share passes over the weights, with no padding. */
qfuse_status qfuse_embed(qfuse_model *model, const qfuse_passages *passages);

/* Gives the logits of the model's head for each text after `query`, which a
 * zero ends if `query_size` is negative. With a NULL query, each passage stands
 * alone, as `tokens` must. */
qfuse_status qfuse_rerank(qfuse_model *model, const char *query,
                          int64_t query_size, const qfuse_passages *passages);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif /* QFUSE_API_2_EMBED */
