//===- CpuAArch64Apple.cpp - What macOS says of an AArch64 CPU ------------===//

#include "qfuse/ABI/Cpu.h"
#include "qfuse/Runtime/Apple.h"

uint32_t qfuse::runtime::detectCpuFeatures() {
  return (readSysctl("hw.optional.arm.FEAT_DotProd") ? kArmDotProd : 0) |
         (readSysctl("hw.optional.arm.FEAT_I8MM") ? kArmI8mm : 0);
}
