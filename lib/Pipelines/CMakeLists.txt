qfuse_library(Pipelines
  Pipelines.cpp
  LINKS QFuseCodeGen QFuseConversion)
