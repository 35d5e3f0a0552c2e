qfuse_library(Import
  Adapters.cpp
  ApplyPolicy.cpp
  BuildGraph.cpp
  CheckForward.cpp
  CheckPolicy.cpp
  Forward.cpp
  Import.cpp
  Inventory.cpp
  LinkLayers.cpp
  Policy.cpp
  Pooling.cpp
  Sources.cpp
  Tensors.cpp
  LINKS QFuseFormats QFuseModels QFuseTransforms)
