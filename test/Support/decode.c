/* usage: decode WEIGHTS <TOKENS >LOGITS
 *
 * Writes its variant as a line. Then all logits of the int32 tokens: from one
 * call, and again from one call each. */

#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <stdio.h>

enum { kMaxTokens = 256, kMaxVocabulary = 128 };

int main(int argc, char **argv) {
  static int32_t tokens[kMaxTokens];
  static float logits[kMaxTokens * kMaxVocabulary];
  qfuse_model *model = NULL;
  qfuse_context *context = NULL;
  qfuse_model_info info = {.size = sizeof(info)};
  assert(!qfuse_model_open(&model_module, argv[argc - 1], NULL, &model));
  assert(!qfuse_model_describe(model, &info));
  assert(info.vocabulary_size <= kMaxVocabulary);
  assert(!qfuse_context_create(model, kMaxTokens, &context));
  puts(qfuse_model_variant(model));

  qfuse_batch batch = qfuse_default_batch();
  batch.count = (int64_t)fread(tokens, sizeof(*tokens), kMaxTokens, stdin);
  batch.tokens = tokens;
  batch.logits = logits;
  batch.all_logits = 1;
  assert(!qfuse_eval_batch(context, &batch));
  fwrite(logits, sizeof(*logits), batch.count * info.vocabulary_size, stdout);

  assert(!qfuse_context_reset(context));
  for (int64_t index = 0; index < batch.count; ++index) {
    assert(!qfuse_eval(context, &tokens[index], 1, logits));
    fwrite(logits, sizeof(*logits), info.vocabulary_size, stdout);
  }
  qfuse_context_destroy(context);
  qfuse_model_close(model);
  return 0;
}
