/* Gives the program a signal stack that holds AVX-512's registers, and not
 * AMX's. */

#include <signal.h>
#include <stdlib.h>

__attribute__((constructor)) static void installSignalStack(void) {
  static char bytes[8192];
  const stack_t stack = {.ss_sp = bytes, .ss_size = sizeof bytes};
  if (sigaltstack(&stack, NULL) != 0)
    abort();
}
