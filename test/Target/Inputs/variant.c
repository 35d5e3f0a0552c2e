/* Runs the 20 x 64 layer "w", and says on which variant. */

#include "model.h"

#include <stdio.h>

int main(int argc, char **argv) {
  static float x[9 * 64] = {1}, y[9 * 20];
  qfuse_model *model = NULL;
  qfuse_status status =
      qfuse_model_open(&model_module, argv[argc - 1], NULL, &model);
  for (int64_t rows = 1; status == QFUSE_OK && rows <= 9; ++rows)
    status = qfuse_linear(model, "w", x, rows, y);
  if (status != QFUSE_OK)
    printf("status %d: %s\n", status, qfuse_last_error());
  else if (y[19] != 0)
    printf("%s ran\n", qfuse_model_variant(model));
  qfuse_model_close(model);
  return status != QFUSE_OK;
}
