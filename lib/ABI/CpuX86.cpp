//===- CpuX86.cpp - What an x86-64 CPU supports ---------------------------===//
//
// __builtin_cpu_supports would need the compiler's support library.
//
//===----------------------------------------------------------------------===//

#include "qfuse/ABI/Cpu.h"

#include <cpuid.h>

static bool hasAll(uint32_t value, uint32_t bits) {
  return (value & bits) == bits;
}

uint32_t qfuse::runtime::detectCpuFeatures() {
  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) ||
      !hasAll(ecx, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                       bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE))
    return 0;
  if (!__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) ||
      !hasAll(ecx, bit_LZCNT))
    return 0;

  // XCR0 lists the registers that the operating system saves.
  constexpr uint32_t kYmmState = 0x06, kZmmState = 0xe0, kAmxState = 0x60000;
  uint32_t saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
#ifdef __APPLE__
  saved |= kZmmState; // macOS sets these only once a thread has used them.
#endif
  if (!hasAll(saved, kYmmState) ||
      !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ||
      !hasAll(ebx, bit_AVX2 | bit_BMI | bit_BMI2))
    return 0;
  bool hasV4 = hasAll(saved, kZmmState) &&
               hasAll(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512CD |
                               bit_AVX512DQ | bit_AVX512VL);
  bool hasVnni = hasAll(ecx, bit_AVX512VNNI);
  bool hasAmx = hasAll(saved, kAmxState) &&
                hasAll(edx, bit_AMXTILE | bit_AMXINT8 | bit_AMXBF16);
  // Leaf 7 has just given the last of its sub-leaves.
  uint32_t newer = 0;
  if (eax >= 1)
    __get_cpuid_count(7, 1, &newer, &ebx, &ecx, &edx);
  return kX86V3 | (hasV4 ? kX86V4 : 0) | (hasVnni ? kX86Avx512Vnni : 0) |
         (hasAll(newer, bit_AVXVNNI) ? kX86AvxVnni : 0) |
         (hasAll(newer, bit_AVX512BF16) ? kX86Avx512Bf16 : 0) |
         (hasAmx ? kX86Amx : 0);
}

#ifdef _WIN32
// NOLINTNEXTLINE(readability-identifier-naming): Windows names it.
extern "C" uint64_t GetEnabledXStateFeatures();
#endif

bool qfuse::runtime::requestAmxState() {
  [[maybe_unused]] constexpr int64_t kTileData = 18; // The state's bit in XCR0.
#ifdef __linux__
  // Linux refuses if a thread's signal stack is too small for the registers.
  constexpr int64_t kArchPrctl = 158, kRequestPermission = 0x1023;
  int64_t result = kArchPrctl;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(kRequestPermission), "S"(kTileData)
               : "rcx", "r11", "memory");
  return result == 0;
#elif defined(_WIN32)
  return (GetEnabledXStateFeatures() >> kTileData & 1) != 0;
#else
  return false;
#endif
}
