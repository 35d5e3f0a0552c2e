qfuse_library(Emit
  Backend.cpp
  DeviceCode.cpp
  EntryTables.cpp
  GpuTables.cpp
  Header.cpp
  Object.cpp
  SharedLibrary.cpp
  Simulate.cpp
  Tables.cpp
  VariantParts.cpp
  LINKS QFuseRuntime QFuseSimulator QFuseTarget QFuseWeights lldELF lldCommon)
