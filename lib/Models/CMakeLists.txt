qfuse_library(Models
  Decoder.cpp
  Experts.cpp
  Graph.cpp
  InternLm2.cpp
  InternVl.cpp
  Llama.cpp
  Presets.cpp
  Qwen35.cpp
  Qwen3Moe.cpp
  Qwen3Vl.cpp
  Registry.cpp
  Rope.cpp
  Step35.cpp
  SubmodelBuilder.cpp
  Tower.cpp
  UnreadKeys.cpp
  LINKS QFuseCheckpoint QFuseDialect)
