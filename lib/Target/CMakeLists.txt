qfuse_library(Target
  AArch64/AArch64.cpp
  CUDA/Cuda.cpp
  CUDA/GpuPlan.cpp
  KernelPlan.cpp
  Platform.cpp
  Target.cpp
  X86/X86.cpp
  LINKS QFuseDialect)
# Every family names its tables alike.
set_target_properties(QFuseTarget PROPERTIES UNITY_BUILD OFF)
