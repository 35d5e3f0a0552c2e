/* Ranks a few sentences by how near their meaning is to a query's.
 *
 *     qfuse compile sentence-transformers/all-MiniLM-L6-v2 -o model.o
 *     cc search.c model.o -I . -lm -lpthread -o search
 *     ./search model.qfw 'Which animal hunts at night?' [SENTENCE...]
 */

#include "model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const kSentences[] = {
    "The train to Lyon leaves at noon.", "An owl catches mice in the dark.",
    "Bread rises because of yeast.", "The river froze in January."};

typedef struct {
  float similarity;
  const char *text;
} Match;

static void check(qfuse_status status) {
  if (status != QFUSE_OK) {
    fprintf(stderr, "error: %s\n", qfuse_last_error());
    exit(1);
  }
}

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory) {
    fputs("error: out of memory\n", stderr);
    exit(1);
  }
  return memory;
}

static float *embed(qfuse_model *model, const char *const *texts, int count,
                    int64_t width) {
  qfuse_passages passages = {
      .size = sizeof(passages), .count = count, .texts = texts};
  passages.results = allocate(count * width + 1, sizeof(float));
  check(qfuse_embed(model, &passages));
  return passages.results;
}

static float dot(const float *a, const float *b, int64_t width) {
  float sum = 0;
  for (int64_t i = 0; i < width; ++i)
    sum += a[i] * b[i];
  return sum;
}

static int compareMatches(const void *a, const void *b) {
  float first = ((const Match *)a)->similarity;
  float second = ((const Match *)b)->similarity;
  return (first < second) - (first > second);
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: %s model.qfw QUERY [SENTENCE...]\n", argv[0]);
    return 2;
  }
  const char *const *words = (const char *const *)argv;
  const char *const *sentences = argc > 3 ? words + 3 : kSentences;
  int count = argc > 3 ? argc - 3 : (int)(sizeof(kSentences) / sizeof(char *));

  qfuse_model *model;
  check(qfuse_model_open(&model_module, argv[1], NULL, &model));
  qfuse_embedding_info info = {.size = sizeof(info)};
  check(qfuse_embedding_describe(model, &info));
  int64_t width = info.width;
  float *query = embed(model, words + 2, 1, width);
  float *rows = embed(model, sentences, count, width);

  Match *matches = allocate(count, sizeof(Match));
  for (int i = 0; i < count; ++i) {
    const float *row = rows + i * width;
    float lengths = sqrtf(dot(query, query, width) * dot(row, row, width));
    matches[i] = (Match){dot(query, row, width) / lengths, sentences[i]};
  }
  qsort(matches, count, sizeof(Match), compareMatches);
  for (int i = 0; i < count; ++i)
    printf("%6.3f  %s\n", matches[i].similarity, matches[i].text);

  free(matches);
  free(rows);
  free(query);
  qfuse_model_close(model);
  return 0;
}
