/* Answers each line of its input. The model's thought goes to stderr.
 *
 *     qfuse compile CHECKPOINT -o model.o
 *     cc chat.c model.o -I . -lm -lpthread -o chat
 *     ./chat model.qfw ['SYSTEM PROMPT']
 */
#include "model.h"

#include <stdio.h>
#include <string.h>

static int failed(qfuse_status status) {
  if (status != QFUSE_OK)
    fprintf(stderr, "error: %s\n", qfuse_last_error());
  return status != QFUSE_OK;
}

int main(int argc, char **argv) {
  if (argc < 2 || argc > 3) {
    fprintf(stderr, "usage: %s WEIGHTS.qfw [SYSTEM PROMPT]\n", argv[0]);
    return 2;
  }
  qfuse_model *model = NULL;
  qfuse_chat *chat = NULL;
  if (failed(qfuse_model_open(&model_module, argv[1], NULL, &model)) ||
      failed(qfuse_chat_create(model, NULL, &chat)) ||
      (argc == 3 && failed(qfuse_chat_add(chat, "system", argv[2]))))
    return 1;

  static char line[1 << 20];
  int status = 0;
  while (fputs("> ", stderr), fgets(line, sizeof(line), stdin)) {
    char *question = line + (strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    question[strcspn(question, "\r\n")] = '\0';
    if (*question == '\0')
      continue;
    qfuse_piece piece = {.size = sizeof(piece)};
    int error = failed(qfuse_chat_add(chat, "user", question));
    while (!error && piece.ending == QFUSE_GOES_ON) {
      error = failed(qfuse_chat_next(chat, &piece));
      fputs(error ? "" : piece.thought, stderr);
      fputs(error ? "" : piece.text, stdout);
      fflush(stdout);
    }
    puts("");
    fflush(stdout);
    status |= error;
  }

  qfuse_chat_destroy(chat);
  qfuse_model_close(model);
  return status;
}
