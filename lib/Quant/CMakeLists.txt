qfuse_library(Quant
  FragmentLayout.cpp
  Scheme.cpp
  Table.cpp
  WeightLayout.cpp
  LINKS QFuseSupport)
