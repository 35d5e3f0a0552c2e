qfuse_library(Weights
  Computation.cpp
  FragmentPacker.cpp
  Layer.cpp
  Packer.cpp
  RandomRows.cpp
  Reference.cpp
  Rounding.cpp
  RowSource.cpp
  TensorWriter.cpp
  WeightsDirectory.cpp
  WeightsFile.cpp
  LINKS QFuseDialect QFuseFormats)
