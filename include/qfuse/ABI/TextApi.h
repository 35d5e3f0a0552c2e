/* Text, for an object with a language model. All strings are UTF-8. Decoders,
 * samplers and chats are each for one thread at a time, and must be destroyed
 * before their model is closed. */
#ifndef QFUSE_API_2_TEXT
#define QFUSE_API_2_TEXT

/* NOLINTBEGIN: this is C. */

#ifdef __cplusplus
extern "C" {
#endif

/* The weights have no tokenizer or no chat template; the message says why. */
#define QFUSE_NO_TEXT ((qfuse_status)15)
/* The template refused the messages, or passed its bounds. */
#define QFUSE_TEMPLATE_ERROR ((qfuse_status)16)
/* `*count` has the capacity that is needed. A NULL buffer of 0 asks for it. */
#define QFUSE_BUFFER_TOO_SMALL ((qfuse_status)17)

/* Spellings of control tokens become those tokens. It is not for users' text.
 */
#define QFUSE_PARSE_SPECIAL 1u
/* Adds what the tokenizer puts around a whole text, such as its BOS. */
#define QFUSE_ADD_SPECIAL 2u

/* A negative `size` says that a zero ends the text. */
qfuse_status qfuse_tokenize(qfuse_model *model, const char *text, int64_t size,
                            uint32_t flags, int32_t *tokens, int64_t capacity,
                            int64_t *count);

/* The chat template's prompt for a JSON list of messages. `variables` is NULL,
 * or a JSON object with `tools`, `enable_thinking` and the like;
 * `add_generation_prompt` is true unless it says otherwise. `*count` includes
 * the zero that ends the text. */
qfuse_status qfuse_render(qfuse_model *model, const char *messages,
                          const char *variables, char *text, int64_t capacity,
                          int64_t *count);
/* Its tokens. Only the template's own text becomes control tokens. */
qfuse_status qfuse_render_tokens(qfuse_model *model, const char *messages,
                                 const char *variables, int32_t *tokens,
                                 int64_t capacity, int64_t *count);

/* Turns tokens into text as they come. */
typedef struct qfuse_decoder qfuse_decoder;

qfuse_status qfuse_decoder_create(qfuse_model *model, qfuse_decoder **decoder);
/* Accepts NULL, as do the other functions that destroy. */
void qfuse_decoder_destroy(qfuse_decoder *decoder);
/* Gives the characters that these tokens complete, with a zero after them. They
 * are valid until the next call. A byte that is no part of a character becomes
 * U+FFFD. After a call that `is_last`, the decoder starts a new text. */
qfuse_status qfuse_decode(qfuse_decoder *decoder, const int32_t *tokens,
                          int64_t count, int32_t is_last, const char **text,
                          int64_t *size);

/* `*shown` gets the bytes of `text` that precede the first of the `stops`, or
 * else those that cannot be the start of one. `*found` tells which it was. */
qfuse_status qfuse_find_stop(qfuse_model *model, const char *text, int64_t size,
                             const char *const *stops, int64_t stop_count,
                             int64_t *shown, int32_t *found);

typedef struct qfuse_bias {
  int32_t token;
  float amount;       /* Added to its logit; -INFINITY bans the token. */
  int32_t only_first; /* Just for an answer's first token. */
} qfuse_bias;

/* Set `size` to sizeof(qfuse_sampling), and start from qfuse_model_sampling.
 * Biases apply first, and then the numbers in this order. */
typedef struct qfuse_sampling {
  uint32_t size;
  float repetition_penalty;                  /* Over all tokens; 1 is off. */
  float presence_penalty, frequency_penalty; /* Over the answer; 0 is off. */
  float temperature;                         /* 0 takes the likeliest token. */
  int32_t top_k;                             /* 0 is off. */
  float top_p, min_p;                        /* 1 and 0 are off. */
  uint64_t seed; /* The same seed and logits give the same tokens. */
  const qfuse_bias *biases;
  int64_t bias_count;
  const int32_t *stop_tokens;
  int64_t stop_token_count;
  int64_t min_tokens; /* No stop token is chosen in a shorter answer. */
} qfuse_sampling;

/* What the checkpoint's generation_config.json asks for, or else greedy. */
qfuse_status qfuse_model_sampling(qfuse_model *model, qfuse_sampling *sampling);

/* Chooses tokens. It holds the random state of one sequence. */
typedef struct qfuse_sampler qfuse_sampler;

/* Copies the settings; NULL takes the model's. */
qfuse_status qfuse_sampler_create(qfuse_model *model,
                                  const qfuse_sampling *sampling,
                                  qfuse_sampler **sampler);
void qfuse_sampler_destroy(qfuse_sampler *sampler);

/* Start from zeros, and set `size` to sizeof(qfuse_draw). */
typedef struct qfuse_draw {
  uint32_t size;
  const float *logits; /* [vocabulary_size]. */
  /* The sequence so far, for the penalties, which skip negative ids. The answer
   * has `made` tokens, which are its last. */
  const int32_t *tokens;
  int64_t count, made;
  /* Unless it is NULL, a token needs the bit `token % 32` of its word. */
  const uint32_t *mask;
  int32_t token, is_stop; /* The results. */
} qfuse_draw;

qfuse_status qfuse_sample(qfuse_sampler *sampler, qfuse_draw *draw);

/* A conversation with its own context. */
typedef struct qfuse_chat qfuse_chat;

/* Start from zeros, and set `size` to sizeof(qfuse_chat_options). All that it
 * points to is copied. */
typedef struct qfuse_chat_options {
  uint32_t size;
  int64_t context_tokens; /* 0 is the model's positions, up to 8192. */
  int64_t max_tokens;     /* Of each answer; 0 is the checkpoint's, or 1024. */
  const qfuse_sampling *sampling;
  const char *const *stop_strings; /* Beside the checkpoint's. */
  int64_t stop_string_count;
  const char *variables; /* As for qfuse_render. */
} qfuse_chat_options;

typedef enum qfuse_ending {
  QFUSE_GOES_ON = 0,
  QFUSE_STOP_TOKEN = 1,
  QFUSE_STOP_STRING = 2,
  QFUSE_MAX_TOKENS = 3,
  QFUSE_NO_ROOM = 4 /* The last turn alone fills the context. */
} qfuse_ending;

/* Set `size` to sizeof(qfuse_piece) before asking for one. */
typedef struct qfuse_piece {
  uint32_t size;
  int32_t ending; /* A qfuse_ending. */
  /* What the token adds to the model's thought and to its answer, in whole
   * characters and maybe none. A zero ends each; they last until the next call.
   */
  const char *thought, *text;
  int64_t thought_size, text_size;
  /* Of the prompt, of its start that was not evaluated again, and of the
   * answer so far. */
  int64_t prompt_tokens, reused_tokens, answer_tokens;
  int64_t dropped_turns; /* The oldest, which no longer fit the context. */
} qfuse_piece;

/* `options` may be NULL. */
qfuse_status qfuse_chat_create(qfuse_model *model,
                               const qfuse_chat_options *options,
                               qfuse_chat **chat);
void qfuse_chat_destroy(qfuse_chat *chat);
/* Replaces the options, for the next answer. The context and what it holds
 * stay, unless `context_tokens` changes. */
qfuse_status qfuse_chat_configure(qfuse_chat *chat,
                                  const qfuse_chat_options *options);
/* Appends a message, whose role is "system", "user" or the like. An answer that
 * is under way ends where it is. */
qfuse_status qfuse_chat_add(qfuse_chat *chat, const char *role,
                            const char *text);
/* Replaces all messages with a JSON list of them. */
qfuse_status qfuse_chat_set(qfuse_chat *chat, const char *messages);
/* Makes one token of the answer. Once that ends, it joins the messages. If the
 * prompt is refused, the last message is taken back. */
qfuse_status qfuse_chat_next(qfuse_chat *chat, qfuse_piece *piece);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif /* QFUSE_API_2_TEXT */
