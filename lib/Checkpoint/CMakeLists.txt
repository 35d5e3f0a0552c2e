qfuse_library(Checkpoint
  Adapter.cpp
  Checkpoint.cpp
  Document.cpp
  Foreign.cpp
  Gguf.cpp
  Json.cpp
  Keys.cpp
  Safetensors.cpp
  Shards.cpp
  StopTokens.cpp
  Unfinished.cpp
  Wrappers.cpp
  LINKS QFuseSupport nlohmann_json::nlohmann_json)
