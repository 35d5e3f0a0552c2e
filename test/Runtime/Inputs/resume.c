/* Saves a context, twice to one file, and prints the logits with which a second
 * context goes on from that file. */

#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <stdio.h>

enum { kVocabulary = 1024 };

int main(void) {
  static const int32_t tokens[] = {5, 9, 2, 7, 3};
  static float expected[kVocabulary], found[kVocabulary];
  qfuse_model *model = NULL;
  qfuse_context *first = NULL, *second = NULL;
  qfuse_model_info info = {.size = sizeof(info)};
  assert(qfuse_model_open(&model_module, "model.qfw", NULL, &model) ==
         QFUSE_OK);
  assert(qfuse_model_describe(model, &info) == QFUSE_OK);
  assert(info.vocabulary_size <= kVocabulary);
  assert(qfuse_context_create(model, 8, &first) == QFUSE_OK);
  assert(qfuse_context_create(model, 8, &second) == QFUSE_OK);
  for (int start = 0; start < 4; start += 2) {
    assert(qfuse_eval(first, tokens + start, 2, expected) == QFUSE_OK);
    assert(qfuse_context_save(first, "文脈.context") == QFUSE_OK);
  }
  assert(qfuse_context_save(first, "model.o") != QFUSE_OK);
  assert(qfuse_context_load(second, "文脈.context") == QFUSE_OK);
  assert(qfuse_eval(first, tokens + 4, 1, expected) == QFUSE_OK);
  assert(qfuse_eval(second, tokens + 4, 1, found) == QFUSE_OK);
  for (int token = 0; token < info.vocabulary_size; ++token) {
    assert(found[token] == expected[token]);
    printf("%.4f\n", found[token]);
  }
  qfuse_context_destroy(first);
  qfuse_context_destroy(second);
  qfuse_model_close(model);
  return 0;
}
