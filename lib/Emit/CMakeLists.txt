qfuse_library(Emit
  Backend.cpp
  DeviceCode.cpp
  EntryTables.cpp
  GpuTables.cpp
  GraphTables.cpp
  Header.cpp
  Object.cpp
  SharedLibrary.cpp
  Simulate.cpp
  Tables.cpp
  VariantParts.cpp
  WebAssembly.cpp
  LINKS QFuseRuntime QFuseSimulator QFuseTarget QFuseWeights lldELF lldWasm lldCommon)
