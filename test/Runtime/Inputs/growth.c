/* Calls what QFUSE_API_2 adds, on a model of today and on one that is older. */

#include "model.h"

#undef NDEBUG
#include <assert.h>
#include <string.h>

/* A model starts with its object's table of functions, and that with its size.
 * The first release's had 18 functions. */
static void checkOlderModel(void) {
  const size_t table[1 + 18] = {sizeof(table)};
  const size_t *model = table;
  void *output = NULL;
  qfuse_model *older = (qfuse_model *)&model;
  assert(qfuse_model_entry_count(older) == 0);
  assert(qfuse_run(older, NULL, 0, NULL, 0, &output, 1) ==
         QFUSE_NO_FORWARD_PASS);
  assert(strstr(qfuse_last_error(), "an earlier release"));
  qfuse_cache *cache = NULL;
  qfuse_context *context = (qfuse_context *)&model;
  qfuse_batch batch = qfuse_default_batch();
  assert(qfuse_cache_create(older, 64, &cache) == QFUSE_NO_FORWARD_PASS);
  assert(qfuse_eval_many(&context, &batch, 1) == QFUSE_NO_FORWARD_PASS);
}

int main(int argc, char **argv) {
  qfuse_model *model = NULL;
  assert(argc == 2 && !qfuse_model_open(&model_module, argv[1], NULL, &model));
  qfuse_entry_info entry = {sizeof(entry), 0, 0, NULL, 0};
  qfuse_tensor_info tensor = {sizeof(tensor), 0, 0, NULL, 0};
  assert(qfuse_model_entry_count(model) == 1 &&
         !qfuse_model_entry(model, 0, &entry));
  assert(!strcmp(entry.name, "scale") && entry.input_count == 2);
  assert(!qfuse_model_tensor(model, 0, 1, &tensor) && tensor.type == QFUSE_I32);
  assert(tensor.rank == 2 && tensor.shape[0] == -1 && tensor.shape[1] == 2);
  assert(qfuse_model_tensor(model, 0, 3, &tensor) == QFUSE_INVALID_ARGUMENT);

  const float x[] = {1, 2, 3, 4};
  const int32_t counts[] = {5, 6, 7, 8};
  float y[4] = {0};
  const void *inputs[] = {x, counts};
  void *outputs[] = {y};
  qfuse_status status = qfuse_run(model, NULL, 2, inputs, 2, outputs, 1);
  assert(status != QFUSE_NOT_FINITE);
  assert(status == QFUSE_OK && y[0] == 5 && y[3] == 32);
  const int64_t shape[] = {2, 2}, *shapes[] = {shape, shape};
  int64_t inferred[2] = {0}, *results[] = {inferred};
  assert(!qfuse_infer_shapes(model, NULL, shapes, 2, results, 1));
  assert(inferred[0] == 2 && inferred[1] == 2);
  shapes[1] = NULL;
  assert(qfuse_run_shaped(model, NULL, shapes, inputs, 2, outputs, 1) ==
         QFUSE_INVALID_ARGUMENT);
  assert(qfuse_run(model, "other", 2, inputs, 2, outputs, 1) ==
         QFUSE_INVALID_ARGUMENT);
  assert(qfuse_run(model, "scale", 2, inputs, 1, outputs, 1) ==
         QFUSE_INVALID_ARGUMENT);
  assert(qfuse_run(model, "scale", -1, inputs, 2, outputs, 1) ==
         QFUSE_INVALID_ARGUMENT);
  inputs[0] = y + 1;
  assert(qfuse_run(model, "scale", 1, inputs, 2, outputs, 1) ==
         QFUSE_INVALID_ARGUMENT);
  inputs[0] = x;
  inputs[1] = (const char *)counts + 1;
  assert(qfuse_run(model, "scale", 1, inputs, 2, outputs, 1) ==
         QFUSE_INVALID_ARGUMENT);
  assert(strstr(qfuse_last_error(), "inputs[1]"));
  qfuse_model_close(model);
  checkOlderModel();
  return 0;
}
