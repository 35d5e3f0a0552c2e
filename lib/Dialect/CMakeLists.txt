qfuse_library(Dialect
  Dialect.cpp
  ForwardOps.cpp
  ModelOps.cpp
  RowOps.cpp
  ScheduleOps.cpp
  TileOps.cpp
  WeightType.cpp
  LINKS QFuseQuant MLIR)
