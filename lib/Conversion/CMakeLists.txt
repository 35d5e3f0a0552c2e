qfuse_library(Conversion
  ForwardToLinalg.cpp
  MixersToLinalg.cpp
  QFuseToLLVM.cpp
  QFuseToLinalg.cpp
  QuantToQFuse.cpp
  LINKS QFuseTransforms)
