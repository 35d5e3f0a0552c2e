/* Uses the 300 x 96 layer "w" from several threads, on a pool that both spins
 * and falls asleep. */

#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { N = 300, K = 96, Rows = 20, Callers = 3, Calls = 60 };

static void *call(void *model) {
  float x[Rows * K], y[Rows * N], first[N];
  for (int turn = 0; turn < Calls; ++turn) {
    for (int index = 0; index < Rows * K; ++index)
      x[index] = (float)(index % K + turn);
    int64_t rows = turn % 2 ? Rows : 1;
    assert(qfuse_linear(model, "w", x, rows, y) == QFUSE_OK);
    memcpy(first, y, sizeof(first));
    for (int64_t index = 0; index < rows * N; ++index)
      assert(y[index] == first[index % N]);
    if (turn % 16 == 0)
      usleep(20000);
  }
  return NULL;
}

int main(int argc, char **argv) {
  qfuse_options options = qfuse_default_options();
  for (options.threads = 2; options.threads <= 5; ++options.threads) {
    qfuse_model *model = NULL;
    assert(qfuse_model_open(&model_module, argv[argc - 1], &options, &model) ==
           QFUSE_OK);
    pthread_t callers[Callers];
    for (int index = 0; index < Callers; ++index)
      pthread_create(&callers[index], NULL, call, model);
    for (int index = 0; index < Callers; ++index)
      pthread_join(callers[index], NULL);
    qfuse_model_close(model);
  }
  return 0;
}
