qfuse_library(Formats
  ActOrder.cpp
  AutoRound.cpp
  Awq.cpp
  Bitsandbytes.cpp
  Codec.cpp
  ComfyUi.cpp
  CompressedTensors.cpp
  CompressedTensorsCodec.cpp
  Conventions.cpp
  Dense.cpp
  Fp8.cpp
  Fused.cpp
  Gptq.cpp
  GptqCodec.cpp
  Int8.cpp
  Matrix.cpp
  Mlx.cpp
  MlxAllowList.cpp
  MlxManifest.cpp
  ModelOpt.cpp
  Mxfp4.cpp
  Registry.cpp
  Sdnq.cpp
  SdnqCodec.cpp
  SdnqForm.cpp
  SdnqTypes.cpp
  LINKS QFuseCheckpoint QFuseQuant)
# Every format names its private functions alike.
set_target_properties(QFuseFormats PROPERTIES UNITY_BUILD OFF)
