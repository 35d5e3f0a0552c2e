/* Threads whose contexts share a cache, a prefix and its recurrent state. */

#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <pthread.h>

enum { Vocabulary = 67, Prefix = 70, Threads = 3, Rounds = 12 };

static qfuse_cache *cache;
static qfuse_context *prefix;
static float expected[2][Vocabulary];
static const int32_t kTokens[Prefix] = {1, 2, 3, 4, 5};

static void branch(float (*logits)[Vocabulary]) {
  qfuse_context *contexts[2];
  qfuse_batch batches[2] = {qfuse_default_batch(), qfuse_default_batch()};
  for (int index = 0; index < 2; ++index) {
    assert(!qfuse_context_create_in(cache, &contexts[index]));
    assert(!qfuse_context_copy(contexts[index], prefix));
    assert(!qfuse_context_mark(contexts[index], Prefix + 1));
    batches[index].tokens = kTokens + index;
    batches[index].count = 2;
    batches[index].logits = logits[index];
  }
  assert(!qfuse_eval_many(contexts, batches, 2));
  assert(!qfuse_context_rewind(contexts[0], Prefix + 1));
  qfuse_context_destroy(contexts[1]);
  contexts[1] = contexts[0];
  assert(qfuse_eval_many(contexts, batches, 2) == QFUSE_INVALID_ARGUMENT);
  assert(qfuse_context_length(contexts[0]) == Prefix + 1);
  qfuse_context_destroy(contexts[0]);
}

static void *work(void *unused) {
  for (int round = 0; round < Rounds; ++round) {
    float logits[2][Vocabulary];
    branch(logits);
    for (int index = 0; index < 2 * Vocabulary; ++index)
      assert(logits[index % 2][index / 2] == expected[index % 2][index / 2]);
  }
  return unused;
}

int main(int argc, char **argv) {
  qfuse_options options = qfuse_default_options();
  options.threads = 3;
  qfuse_model *model = NULL;
  assert(!qfuse_model_open(&model_module, argv[argc - 1], &options, &model));
  assert(!qfuse_cache_create(model, 1024, &cache));
  assert(!qfuse_context_create_in(cache, &prefix));
  assert(!qfuse_eval(prefix, kTokens, Prefix, NULL));
  branch(expected);

  pthread_t threads[Threads];
  for (int index = 0; index < Threads; ++index)
    pthread_create(&threads[index], NULL, work, NULL);
  for (int index = 0; index < Threads; ++index)
    pthread_join(threads[index], NULL);
  qfuse_cache_info info = {sizeof(info), 0, 0, 0};
  assert(!qfuse_cache_describe(cache, &info) && info.free_tokens == 1024 - 128);
  qfuse_cache_destroy(cache);
  qfuse_context_destroy(prefix);
  qfuse_model_close(model);
  return 0;
}
