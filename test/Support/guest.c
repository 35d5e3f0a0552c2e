/* usage: guest WEIGHTS THREADS
 *
 * Serves harness.py's calls under qemu, with a guard page after the weights and
 * beside each buffer. It first writes its variant as a line. */

#undef NDEBUG
#include "model.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Call {
  char layer[256];
  int64_t rows, inputBytes, outputBytes, atEnd;
} Call;

static void *guarded(size_t size, int atEnd) {
  size_t page = getpagesize(), inner = (size + page - 1) / page * page;
  char *all = mmap(NULL, inner + 2 * page, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int status = mprotect(all + page, inner, PROT_READ | PROT_WRITE);
  assert(status == 0);
  return all + page + (atEnd ? inner - size : 0);
}

static void *readGuarded(FILE *file, size_t size, int atEnd) {
  void *data = guarded(size, atEnd);
  size_t count = fread(data, 1, size, file);
  assert(count == size);
  return data;
}

int main(int argc, char **argv) {
  struct stat info;
  FILE *file = fopen(argv[argc - 2], "rb");
  assert(file && fstat(fileno(file), &info) == 0);
  qfuse_options options = qfuse_default_options();
  options.threads = (int32_t)strtol(argv[argc - 1], NULL, 10);
  qfuse_model *model = NULL;
  assert(qfuse_model_open_memory(&model_module,
                                 readGuarded(file, info.st_size, 1),
                                 info.st_size, &options, &model) == QFUSE_OK);
  puts(qfuse_model_variant(model));

  for (Call call;
       fflush(stdout) == 0 && fread(&call, sizeof(call), 1, stdin);) {
    float *x = readGuarded(stdin, call.inputBytes, (int)call.atEnd);
    float *y = guarded(call.outputBytes, (int)call.atEnd);
    memset(y, 0xff, call.outputBytes);
    assert(qfuse_linear(model, call.layer, x, call.rows, y) == QFUSE_OK);
    fwrite(y, 1, call.outputBytes, stdout);
  }
  qfuse_model_close(model);
  return 0;
}
