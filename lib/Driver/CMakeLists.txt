qfuse_library(Driver
  Compilation.cpp
  ImportFlags.cpp
  Plugins.cpp
  Tuning.cpp
  LINKS QFuseEmit QFuseImport QFusePipelines QFuseText)
