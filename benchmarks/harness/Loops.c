/* The probes of an x86 CPU's limits, and the loop that keeps Python out of
 * qfuse's samples. native.py builds them for the host. */

#include <stdint.h>

typedef int (*Linear)(void *model, const char *layer, const float *x,
                      int64_t rows, float *y);

int callEach(Linear linear, void *model, const char *const *layers,
             int64_t count, const float *x, int64_t rows, float *y) {
  int status = 0;
  for (int64_t index = 0; index < count && !status; ++index)
    status = linear(model, layers[index], x, rows, y);
  return status;
}

#ifdef __AVX512F__
typedef uint64_t Vector __attribute__((vector_size(64)));
#else
typedef uint64_t Vector __attribute__((vector_size(32)));
#endif

enum Prefetch { ToNone, ToL1, ToL2 };

/* Reads equal parts of `data` side by side, and prefetches `ahead` bytes. */
static inline uint64_t readStreams(const char *data, int64_t bytes,
                                   int64_t streams, enum Prefetch prefetch,
                                   int64_t ahead) {
  Vector mixed = {0};
  int64_t part = bytes / streams;
  for (int64_t offset = 0; offset < part; offset += 64) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      const char *line = data + stream * part + offset;
      if (prefetch == ToL1)
        __builtin_prefetch(line + ahead, 0, 3);
      if (prefetch == ToL2)
        __builtin_prefetch(line + ahead, 0, 2);
      for (unsigned index = 0; index < 64 / sizeof(Vector); ++index)
        mixed ^= ((const Vector *)line)[index];
    }
  }
  uint64_t result = 0;
  for (unsigned lane = 0; lane < sizeof(Vector) / sizeof(result); ++lane)
    result ^= mixed[lane];
  return result;
}

/* Which of these is fastest depends on the CPU. */
uint64_t read1(const char *data, int64_t bytes) {
  return readStreams(data, bytes, 1, ToL1, 8192);
}
uint64_t read2(const char *data, int64_t bytes) {
  return readStreams(data, bytes, 2, ToL1, 2048);
}
uint64_t read4(const char *data, int64_t bytes) {
  return readStreams(data, bytes, 4, ToNone, 0);
}
uint64_t read4Prefetched(const char *data, int64_t bytes) {
  return readStreams(data, bytes, 4, ToL1, 1024);
}
uint64_t read8(const char *data, int64_t bytes) {
  return readStreams(data, bytes, 8, ToL2, 8192);
}

#ifdef __x86_64__

/* Busy bits, since zeros draw less power and may clock higher. As floats they
 * are small and normal. */
static const uint32_t kOperands[] = {0x3ac3961e, 0x3cd2a571};

/* Defines a function that runs STEP `count` times on each of 12 sums, with
 * operands in registers 14 and 15. It returns its operations, of which a
 * multiply and an add are two. */
#define PEAK(NAME, REGISTER, PRODUCTS, STEP)                                   \
  int64_t NAME(int64_t count) {                                                \
    int64_t left = count;                                                      \
    __asm__ volatile("vzeroall\n"                                              \
                     "vbroadcastss %1, %%" REGISTER "14\n"                     \
                     "vbroadcastss %2, %%" REGISTER "15\n"                     \
                     ".p2align 6\n1:\n"                                        \
                     ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" STEP "\n.endr\n"   \
                     "dec %0\njnz 1b\nvzeroupper"                              \
                     : "+r"(left)                                              \
                     : "m"(kOperands[0]), "m"(kOperands[1])                    \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5",   \
                       "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",       \
                       "xmm12", "xmm13", "xmm14", "xmm15");                    \
    return count * 12 * 2 * (PRODUCTS);                                        \
  }

/* Like PEAK, on four sums. The process must have AMX's state, which opening a
 * model asks for. */
int64_t dotAmx(int64_t count) {
  unsigned char shapes[64] = {1};
  uint32_t line[16];
  for (int lane = 0; lane < 16; ++lane)
    line[lane] = kOperands[lane % 2];
  for (int tile = 0; tile < 6; ++tile)
    shapes[16 + 2 * tile] = 64, shapes[48 + tile] = 16;
  int64_t steps = count / 8, left = steps;
  __asm__ volatile(
      "ldtilecfg %1\n"
      "tileloadd (%2,%3), %%tmm4\ntileloadd (%2,%3), %%tmm5\n1:\n"
      ".irp sum,0,1,2,3\ntdpbssd %%tmm4, %%tmm5, %%tmm\\sum\n.endr\n"
      "dec %0\njnz 1b\ntilerelease"
      : "+r"(left)
      : "m"(shapes), "r"(line), "r"((int64_t)0)
      : "cc", "memory");
  return steps * 4 * 2 * 16 * 16 * 64;
}
PEAK(fmaAmx, "zmm", 16, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\sum")
PEAK(dotAvx512, "zmm", 64, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\sum")
PEAK(fmaAvx512, "zmm", 16, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\sum")
PEAK(dotAvx512bw, "zmm", 64,
     "vpmaddubsw %%zmm14, %%zmm15, %%zmm13\n"
     "vpaddw %%zmm13, %%zmm\\sum, %%zmm\\sum")
PEAK(fmaAvx512bw, "zmm", 16, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\sum")
PEAK(dotAvxvnni, "ymm", 32, "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\sum")
PEAK(fmaAvxvnni, "ymm", 8, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\sum")
PEAK(dotAvx2, "ymm", 32,
     "vpmaddubsw %%ymm14, %%ymm15, %%ymm13\n"
     "vpaddw %%ymm13, %%ymm\\sum, %%ymm\\sum")
PEAK(fmaAvx2, "ymm", 8, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\sum")

#endif
