qfuse_library(Calibration
  Budget.cpp
  Calibration.cpp
  Divergence.cpp
  Feedback.cpp
  FloatModel.cpp
  OwnText.cpp
  RoundLayers.cpp
  Step.cpp
  StepRunner.cpp
  Store.cpp
  Windows.cpp
  LINKS QFuseMeasure ${OPENBLAS_LIBRARY})
target_include_directories(QFuseCalibration SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIR})
target_compile_definitions(QFuseCalibration PRIVATE QFUSE_VERSION="${PROJECT_VERSION}")
