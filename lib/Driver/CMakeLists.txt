qfuse_library(Driver
  Compilation.cpp
  ImportFlags.cpp
  Plugins.cpp
  LINKS QFuseEmit QFuseImport QFusePipelines)
