qfuse_library(Conversion
  Constants.cpp
  ExtractLayers.cpp
  ForwardToLinalg.cpp
  KernelToSPIRV.cpp
  LaunchToLLVM.cpp
  LowerKernels.cpp
  MixersToLinalg.cpp
  QFuseToLLVM.cpp
  QFuseToLinalg.cpp
  QuantCasts.cpp
  QuantToQFuse.cpp
  LINKS QFuseTransforms)
