/* Holds a portable definition to its instruction, on every pair of bytes. */

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { Bytes = 64 };

/* A memref<?xi8> is five arguments. */
#define MEMREF uint8_t *, uint8_t *, int64_t, int64_t, int64_t
#define PASS(data) (data), (data), 0, Bytes, 1
void instruction(MEMREF, MEMREF, MEMREF);
void definition(MEMREF, MEMREF, MEMREF);

int main(void) {
  uint8_t expected[Bytes] = {0}, found[Bytes] = {0}, codes[Bytes],
          values[Bytes];
  uint32_t noise = 1;
  int changes = 0;
  for (int pair = 0; pair < 256 * 256; ++pair) {
    /* Equal neighbours saturate, and the others tell the positions apart. */
    for (int i = 0; i < Bytes; ++i) {
      noise = noise * 1664525 + 1013904223;
      codes[i] = (uint8_t)(i < 8 ? pair : (int)(noise >> 24));
      values[i] = (uint8_t)(i < 8 ? pair >> 8 : (int)(noise >> 16));
    }
    uint8_t before = found[8];
    instruction(PASS(expected), PASS(codes), PASS(values));
    definition(PASS(found), PASS(codes), PASS(values));
    changes += found[8] != before;
    if (memcmp(expected, found, Bytes) != 0) {
      printf("they differ at %d\n", pair);
      return 1;
    }
  }
  return changes == 0;
}
