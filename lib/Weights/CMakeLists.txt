qfuse_library(Weights
  Computation.cpp
  FragmentPacker.cpp
  GridSearch.cpp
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
# Fused multiply-adds would make rounding differ between x86 and ARM.
target_compile_options(QFuseWeights PRIVATE -ffp-contract=off)
