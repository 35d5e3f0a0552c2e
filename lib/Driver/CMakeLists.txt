qfuse_library(Driver
  Compilation.cpp
  ImportFlags.cpp
  LINKS QFuseEmit QFuseImport QFusePipelines)
