qfuse_embed(EmbeddedPages.cpp getPageFile ${CMAKE_CURRENT_SOURCE_DIR}/Plan.html
  ${CMAKE_CURRENT_SOURCE_DIR}/Compare.html)

qfuse_library(Commands
  Bench.cpp
  BenchBundle.cpp
  BenchModel.cpp
  BenchProgram.cpp
  BenchTower.cpp
  CheckpointFolder.cpp
  Companions.cpp
  Compare.cpp
  CompareHtml.cpp
  CompareOnText.cpp
  CompareTables.cpp
  Compile.cpp
  Depfile.cpp
  Dequantize.cpp
  Destinations.cpp
  Digests.cpp
  Metadata.cpp
  Pack.cpp
  Page.cpp
  Plan.cpp
  PlanHtml.cpp
  PlanJson.cpp
  PlanText.cpp
  Quantize.cpp
  Tune.cpp
  TuneCpu.cpp
  TuneGpu.cpp
  Verify.cpp
  EmbeddedPages.cpp
  LINKS QFuseCalibration)
