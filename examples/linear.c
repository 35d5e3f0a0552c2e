/* Multiplies one row by every layer of a compiled model.
 *
 *     qfuse compile CHECKPOINT -o model.o
 *     cc linear.c model.o -lm -lpthread -o linear
 *     ./linear model.qfw
 */
#include "model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static qfuse_status runLayer(qfuse_model *model, int64_t index) {
  qfuse_layer_info layer = {.size = sizeof(layer)};
  qfuse_status status = qfuse_model_layer(model, index, &layer);
  if (status != QFUSE_OK)
    return status;

  float *x = malloc((size_t)(layer.k + layer.n) * sizeof(float));
  if (!x)
    abort();
  float *y = x + layer.k;
  for (int64_t k = 0; k < layer.k; ++k)
    x[k] = sinf((float)k);

  status = qfuse_linear(model, layer.name, x, 1, y);
  if (status == QFUSE_OK)
    printf("%-60s %6lld x %-6lld y[0] = % .4f\n", layer.name,
           (long long)layer.n, (long long)layer.k, y[0]);
  free(x);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s WEIGHTS.qfw\n", argv[0]);
    return 2;
  }
  qfuse_model *model = NULL;
  qfuse_status status = qfuse_model_open(&model_module, argv[1], NULL, &model);
  for (int64_t index = 0;
       status == QFUSE_OK && index < qfuse_model_layer_count(model); ++index)
    status = runLayer(model, index);
  if (status != QFUSE_OK)
    fprintf(stderr, "error: %s\n", qfuse_last_error());
  qfuse_model_close(model);
  return status != QFUSE_OK;
}
