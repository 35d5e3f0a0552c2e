qfuse_library(Conversion
  Constants.cpp
  ExtractLayers.cpp
  ForwardToLinalg.cpp
  MixersToLinalg.cpp
  QFuseToLLVM.cpp
  QFuseToLinalg.cpp
  QuantCasts.cpp
  QuantToQFuse.cpp
  LINKS QFuseTransforms)
