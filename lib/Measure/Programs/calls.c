/* usage: calls WEIGHTS VARIANT LAYER
 *
 * What `qfuse verify` runs under qemu. Each call on stdin is three int64_t (the
 * rows, the inputs and the outputs) and then the inputs. The outputs go to
 * stdout. */

#include "qfuse.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const qfuse_module model_module;

static void require(int condition, const char *problem) {
  if (condition)
    return;
  fprintf(stderr, "%s\n", problem);
  exit(1);
}

int main(int argc, char **argv) {
  require(argc == 4, "usage: calls WEIGHTS VARIANT LAYER");
  qfuse_options options = qfuse_default_options();
  options.threads = 2;
  options.variant = argv[2];
  qfuse_model *model = NULL;
  qfuse_status status =
      qfuse_model_open(&model_module, argv[1], &options, &model);
  require(status == QFUSE_OK, qfuse_last_error());

  for (int64_t sizes[3]; fread(sizes, sizeof(sizes), 1, stdin) == 1;) {
    size_t inputs = sizes[1], outputs = sizes[2];
    float *x = malloc((inputs + outputs) * sizeof(float));
    require(x && fread(x, sizeof(float), inputs, stdin) == inputs,
            "cannot read a call");
    float *y = x + inputs;
    memset(y, 0xff, outputs * sizeof(float)); /* NaN, unless it is written. */
    status = qfuse_linear(model, argv[3], x, sizes[0], y);
    require(status == QFUSE_OK, qfuse_last_error());
    fwrite(y, sizeof(float), outputs, stdout);
    free(x);
  }
  qfuse_model_close(model);
  return 0;
}
