/* Continues a prompt of token ids, always with the likeliest token.
 *
 *     qfuse compile CHECKPOINT -o model.o
 *     cc generate.c model.o -I . -lm -lpthread -o generate
 *     ./generate model.qfw 1 504 3575 282 4649 314
 */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>

enum { kMaxTokens = 512, kNewTokens = 32 };

static void check(qfuse_status status) {
  if (status != QFUSE_OK) {
    fprintf(stderr, "error: %s\n", qfuse_last_error());
    exit(1);
  }
}

int main(int argc, char **argv) {
  if (argc < 3 || argc - 2 > kMaxTokens) {
    fprintf(stderr, "usage: %s WEIGHTS.qfw TOKEN...\n", argv[0]);
    return 2;
  }
  int32_t tokens[kMaxTokens];
  int64_t count = argc - 2;
  for (int64_t index = 0; index < count; ++index) {
    char *end = NULL;
    tokens[index] = (int32_t)strtol(argv[2 + index], &end, 10);
    if (*end != '\0') {
      fprintf(stderr, "error: '%s' is not a token id\n", argv[2 + index]);
      return 2;
    }
  }

  qfuse_model *model = NULL;
  qfuse_context *context = NULL;
  qfuse_model_info info = {.size = sizeof(info)};
  check(qfuse_model_open(&model_module, argv[1], NULL, &model));
  check(qfuse_model_describe(model, &info));
  check(qfuse_context_create(model, kMaxTokens + kNewTokens, &context));
  float *logits = malloc((size_t)info.vocabulary_size * sizeof(float));
  if (!logits)
    abort();

  for (int made = 0, stops = 0; made < kNewTokens && !stops; ++made) {
    check(qfuse_eval(context, tokens, count, logits));
    int32_t best = 0;
    for (int32_t token = 1; token < info.vocabulary_size; ++token)
      best = logits[token] > logits[best] ? token : best;
    for (int64_t index = 0; index < info.stop_token_count; ++index)
      stops |= best == info.stop_tokens[index];
    printf("%d\n", best);
    tokens[0] = best;
    count = 1;
  }

  free(logits);
  qfuse_context_destroy(context);
  qfuse_model_close(model);
  return 0;
}
