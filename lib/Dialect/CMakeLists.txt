qfuse_library(Dialect
  Dialect.cpp
  DispatchOps.cpp
  EntryOps.cpp
  Formula.cpp
  FormulaAccess.cpp
  ForwardOps.cpp
  ModelOps.cpp
  ProgramOps.cpp
  RowOps.cpp
  Rows.cpp
  ScheduleOps.cpp
  TileOps.cpp
  WeightType.cpp
  LINKS QFuseQuant MLIR)
# With all that TableGen wrote, this one takes as long as all the others.
set_source_files_properties(Dialect.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
