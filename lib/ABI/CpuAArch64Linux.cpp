//===- CpuAArch64Linux.cpp - What Linux says of an AArch64 CPU ------------===//

#include "qfuse/ABI/Cpu.h"

extern "C" unsigned long getauxval(unsigned long type);

uint32_t qfuse::runtime::detectCpuFeatures() {
  constexpr unsigned long kHwcap = 16, kAsimdDp = 1 << 20;
  constexpr unsigned long kHwcap2 = 26, kI8mm = 1 << 13;
  return (getauxval(kHwcap) & kAsimdDp ? kArmDotProd : 0) |
         (getauxval(kHwcap2) & kI8mm ? kArmI8mm : 0);
}
