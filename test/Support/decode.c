/* usage: decode WEIGHTS <REQUEST >RESULTS
 *
 * A request has four int64: how many tokens, images and coordinates follow, and
 * the length of the prompt. Then come the int32 tokens and coordinates, and for
 * each image its int64 height and width and its pixels.
 *
 * Writes its variant as a line, and each image's embeddings and deepstack
 * features. Then all logits: from one call, and again from one call for the
 * prompt and one for each further token. */

#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static void *allocate(int64_t count, size_t size) {
  void *values = calloc(count + 1, size);
  assert(values);
  return values;
}

static void *readValues(int64_t count, size_t size) {
  void *values = allocate(count, size);
  assert(fread(values, size, count, stdin) == (size_t)count);
  return values;
}

/* Fills the rows of the next image among `tokens`, and returns their end. */
static int64_t readImage(qfuse_model *model, const int32_t *tokens, int64_t row,
                         float *embeddings, float *deepstack) {
  qfuse_tower_info tower = {.size = sizeof(tower)};
  assert(!qfuse_tower_describe(model, &tower));
  while (tokens[row] >= 0)
    ++row;
  int64_t *sides = readValues(2, sizeof(*sides)), area = sides[0] * sides[1];
  float *pixels = readValues(3 * area, sizeof(*pixels));
  int64_t size = tower.embedding_size, depth = tower.deepstack_count;
  qfuse_image image = {.size = sizeof(image),
                       .height = sides[0],
                       .width = sides[1],
                       .pixels = pixels,
                       .embeddings = embeddings + row * size,
                       .deepstack = deepstack + row * depth * size};
  assert(!qfuse_encode_image(model, &image));
  int64_t count = area / (tower.token_side * tower.token_side);
  fwrite(image.embeddings, sizeof(float), count * size, stdout);
  fwrite(image.deepstack, sizeof(float), count * depth * size, stdout);
  free(sides);
  free(pixels);
  return row + count;
}

int main(int argc, char **argv) {
  qfuse_model *model = NULL;
  qfuse_context *context = NULL;
  qfuse_model_info info = {.size = sizeof(info)};
  assert(!qfuse_model_open(&model_module, argv[argc - 1], NULL, &model));
  assert(!qfuse_model_describe(model, &info));
  puts(qfuse_model_variant(model));

  struct {
    int64_t tokens, images, coordinates, prompt;
  } counts;
  assert(fread(&counts, sizeof(counts), 1, stdin) == 1);
  int32_t *tokens = readValues(counts.tokens, sizeof(*tokens));
  int32_t *coordinates = readValues(counts.coordinates, sizeof(*coordinates));
  int64_t values = counts.tokens * info.hidden_size;
  float *embeddings = allocate(values, sizeof(float));
  float *deepstack = allocate(values * info.deepstack_count, sizeof(float));
  float *logits = allocate(counts.tokens * info.vocabulary_size, sizeof(float));
  for (int64_t image = 0, row = 0; image < counts.images; ++image)
    row = readImage(model, tokens, row, embeddings, deepstack);

  qfuse_batch batch = qfuse_default_batch();
  batch.tokens = tokens;
  batch.embeddings = counts.images ? embeddings : NULL;
  batch.deepstack = info.deepstack_count ? deepstack : NULL;
  batch.coordinates = counts.coordinates ? coordinates : NULL;
  batch.logits = logits;
  batch.all_logits = 1;
  assert(!qfuse_context_create(model, counts.tokens, &context));
  for (int pass = 0; pass < 2; ++pass) {
    assert(!qfuse_context_reset(context));
    batch.count = pass ? counts.prompt : counts.tokens;
    assert(!qfuse_eval_batch(context, &batch));
    for (int64_t index = batch.count; index < counts.tokens; ++index)
      assert(!qfuse_eval(context, &tokens[index], 1,
                         logits + index * info.vocabulary_size));
    fwrite(logits, sizeof(float), counts.tokens * info.vocabulary_size, stdout);
  }
  qfuse_context_destroy(context);
  qfuse_model_close(model);
  free(tokens);
  free(coordinates);
  free(embeddings);
  free(deepstack);
  free(logits);
  return 0;
}
