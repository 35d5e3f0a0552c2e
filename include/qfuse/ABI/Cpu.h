//===- Cpu.h - What the CPU supports --------------------------------------===//

#ifndef QFUSE_ABI_CPU_H
#define QFUSE_ABI_CPU_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

namespace qfuse::runtime {

/// Groups of features that an instruction set may need, with the operating
/// system's support for their registers.
enum CpuFeature : uint8_t {
  /// x86-64-v3: AVX2, FMA, F16C, BMI and the like.
  kX86V3 = 1 << 0,
  /// x86-64-v4: AVX-512 F, BW, CD, DQ and VL.
  kX86V4 = 1 << 1,
  /// sdot.
  kArmDotProd = 1 << 2,
  /// smmla.
  kArmI8mm = 1 << 3,
  /// vpdpbusd without AVX-512.
  kX86AvxVnni = 1 << 4,
  /// vdpbf16ps.
  kX86Avx512Bf16 = 1 << 5,
  /// vpdpbusd with AVX-512.
  kX86Avx512Vnni = 1 << 6,
  /// AMX's tiles, for int8 and bf16.
  kX86Amx = 1 << 7,
};

uint32_t detectCpuFeatures();
/// Asks the operating system to let this process use AMX's registers.
bool requestAmxState();

/// Whether this process may use all of the CpuFeature bits in `wanted`. AMX is
/// requested only if it is wanted, since it enlarges every signal's frame.
inline bool enableCpuFeatures(uint32_t wanted) {
  bool hasAll = (wanted & ~detectCpuFeatures()) == 0;
#ifdef __x86_64__
  if (hasAll && (wanted & kX86Amx) != 0)
    return requestAmxState();
#endif
  return hasAll;
}

/// Tells the CPU that this thread is spinning.
inline void relaxCpu() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  // On most cores yield takes no time at all, whereas isb pauses as x86 does.
  asm volatile("yield\n\tisb");
#else
  // WebAssembly has no such instruction, so this takes about as long as one.
  for (volatile int step = 0; step < 32;)
    step = step + 1;
#endif
}

} // namespace qfuse::runtime

#endif // QFUSE_ABI_CPU_H
