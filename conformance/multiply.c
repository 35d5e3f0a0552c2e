/* usage: multiply WEIGHTS LAYER ROWS
 * Multiplies the floats on stdin by one layer, ROWS rows at a time, to stdout.
 */

#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(qfuse_status status) {
  if (status == QFUSE_OK)
    return;
  fprintf(stderr, "error: %s\n", qfuse_last_error());
  exit(1);
}

int main(int argc, char **argv) {
  if (argc != 4)
    return 2;
  qfuse_model *model = NULL;
  check(qfuse_model_open(&model_module, argv[1], NULL, &model));
  qfuse_layer_info layer = {.size = sizeof(layer), .name = ""};
  for (int64_t index = 0; strcmp(layer.name, argv[2]) != 0; ++index)
    check(qfuse_model_layer(model, index, &layer));

  size_t rows = strtoul(argv[3], NULL, 10);
  float *x = calloc(rows * (layer.k + layer.n), sizeof(float));
  if (!x)
    return 1;
  float *y = x + rows * layer.k;
  while (fread(x, sizeof(float) * layer.k, rows, stdin) == rows) {
    check(qfuse_linear(model, layer.name, x, (int64_t)rows, y));
    fwrite(y, sizeof(float) * layer.n, rows, stdout);
  }
  free(x);
  qfuse_model_close(model);
  return 0;
}
