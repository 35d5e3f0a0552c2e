foreach(tool qfuse qfuse-opt qfuse-translate)
  add_executable(${tool} ${tool}.cpp)
  target_precompile_headers(${tool} REUSE_FROM QFuseUpstream)
endforeach()
target_link_libraries(qfuse PRIVATE QFuseCommands)
target_link_libraries(qfuse-opt PRIVATE QFusePipelines)
target_link_libraries(qfuse-translate PRIVATE QFuseCommands)
set_source_files_properties(qfuse.cpp PROPERTIES
  COMPILE_DEFINITIONS QFUSE_VERSION="${PROJECT_VERSION}")
