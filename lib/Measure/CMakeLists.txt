set(programs bench.c bench.h bench_gpu.py calls.c)
list(TRANSFORM programs PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/Programs/)
qfuse_embed(EmbeddedPrograms.cpp getProgramFile ${programs}
  $<TARGET_FILE:qfuse-cuda-simulator>)

qfuse_library(Measure
  Gpu.cpp
  KernelTimer.cpp
  LoadedModel.cpp
  LoneLayer.cpp
  ModelImage.cpp
  QemuRunner.cpp
  Sweep.cpp
  TileSearch.cpp
  Timing.cpp
  Trial.cpp
  Work.cpp
  EmbeddedPrograms.cpp
  LINKS QFuseDriver ${CMAKE_DL_LIBS})
