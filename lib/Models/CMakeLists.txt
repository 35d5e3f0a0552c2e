qfuse_library(Models
  Decoder.cpp
  Experts.cpp
  Graph.cpp
  InternLm2.cpp
  InternVl.cpp
  Llama.cpp
  PartBuilder.cpp
  Presets.cpp
  Qwen35.cpp
  Qwen3Moe.cpp
  Qwen3Vl.cpp
  Registry.cpp
  Rope.cpp
  Step35.cpp
  Tower.cpp
  UnreadKeys.cpp
  LINKS QFuseCheckpoint QFuseDialect)
