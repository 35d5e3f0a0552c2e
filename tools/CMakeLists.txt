set(tools qfuse qfuse-opt qfuse-translate)
set_source_files_properties(qfuse.cpp PROPERTIES
  COMPILE_DEFINITIONS QFUSE_VERSION="${PROJECT_VERSION}")
if(QFUSE_STATIC)
  include(${PROJECT_SOURCE_DIR}/cmake/StaticTools.cmake)
  return()
endif()

foreach(tool ${tools})
  add_executable(${tool} ${tool}.cpp)
  target_precompile_headers(${tool} REUSE_FROM QFuseUpstream)
endforeach()
# A pass plugin may call any function of these libraries, in the program itself.
set_target_properties(qfuse qfuse-opt PROPERTIES ENABLE_EXPORTS ON
  LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,QFuseQuant,QFuseDialect,QFuseTarget,QFuseTransforms)
target_link_libraries(qfuse PRIVATE QFuseCommands)
target_link_libraries(qfuse-opt PRIVATE QFusePipelines)
target_link_libraries(qfuse-translate PRIVATE QFuseCommands)
