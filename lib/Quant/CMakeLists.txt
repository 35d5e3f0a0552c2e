qfuse_library(Quant
  FragmentLayout.cpp
  Knapsack.cpp
  Scheme.cpp
  Table.cpp
  WeightLayout.cpp
  LINKS QFuseSupport)
