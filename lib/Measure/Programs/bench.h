/* What qfuse tells bench.c, through the kernels.c that it generates. */
#ifndef QFUSE_BENCH_H
#define QFUSE_BENCH_H

#include "qfuse.h"

/* Row r of the input is 127 or -127, by bit r % Patterns of each byte of the
 * strip, over and over. Every type of activations takes that exactly. */
enum { Patterns = 3 };

/* A module whose layers are copies of one. That is a prelude, and the strip
 * behind it in `weights`, repeated. */
typedef struct Kernel {
  const char *name;
  const qfuse_module *module;
  /* Which of a variant's probes multiplies as it does. */
  int peak;
  /* Of one layer, as a checkpoint stores it. */
  double storedBytes;
  const uint8_t *header, *weights;
  size_t headerBytes, preludeBytes, stripBytes, layerBytes, dataOffset,
      fileBytes;
  /* [Patterns][stripChannels] */
  const double *expected;
  int64_t stripChannels;
  double errorLimit;
  /* Of each layer. */
  uint64_t checksum;
} Kernel;

typedef struct Buffer {
  uint8_t *allocated, *aligned;
  int64_t offset, size, stride;
} Buffer;

/* Reads `amount` bytes, or does that many operations, per unit. It overwrites
 * the buffer's first probeStateBytes. */
typedef struct Probe {
  void (*run)(Buffer *buffer, int64_t units);
  int64_t amount;
} Probe;

typedef struct Variant {
  const char *name;
  /* The first reads. */
  Probe probes[4];
} Variant;

/* These end with a null name. */
extern const Kernel kernels[];
extern const Variant variants[];
extern const size_t probeStateBytes;

/* The command line to assume if there is none; it ends with null. */
extern const char *const defaultArguments[];

#endif
