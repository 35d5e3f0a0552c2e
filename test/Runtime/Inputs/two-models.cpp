// Uses two modules through one API, from C++.

#include "model.h"
#include "other.h"

#include <cstdio>

int main(int, char **argv) {
  qfuse_model *first = nullptr, *second = nullptr;
  float x[64] = {1}, y[20] = {}, z[20] = {};
  if (qfuse_model_open(&model_module, argv[2], nullptr, &first) !=
      QFUSE_BAD_WEIGHTS)
    return 1;
  std::puts(qfuse_last_error());
  if (qfuse_model_open(&model_module, argv[1], nullptr, &first) != QFUSE_OK ||
      qfuse_model_open(&other_module, argv[2], nullptr, &second) != QFUSE_OK ||
      qfuse_linear(second, "w", x, 1, y) != QFUSE_NO_SUCH_LAYER)
    return 1;
  std::puts(qfuse_last_error());
  if (qfuse_linear(first, "w", x, 1, y) == QFUSE_OK &&
      qfuse_linear(second, "v", x, 1, z) == QFUSE_OK && y[0] != 0 &&
      z[0] != y[0])
    std::puts("both ran");
  qfuse_model_close(first);
  qfuse_model_close(second);
}
