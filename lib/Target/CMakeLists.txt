qfuse_library(Target
  AArch64/AArch64.cpp
  GPU/Gpu.cpp
  GPU/GpuPlan.cpp
  KernelPlan.cpp
  Platform.cpp
  Target.cpp
  Wasm/Wasm.cpp
  X86/X86.cpp
  LINKS QFuseDialect)
