# How qfuse's own targets are built.

include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include ${LLVM_INCLUDE_DIRS}
  ${MLIR_INCLUDE_DIRS})
add_compile_options(-Wall -Wextra -Wno-unused-parameter
  -Wno-missing-field-initializers $<$<BOOL:${QFUSE_WERROR}>:-Werror>)
if(NOT LLVM_ENABLE_RTTI)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-rtti>)
endif()

# qfuse_library(Name sources... [LINKS libraries...]) defines QFuseName.
function(qfuse_library name)
  cmake_parse_arguments(ARG "" "" LINKS ${ARGN})
  add_library(QFuse${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(QFuse${name} PUBLIC ${ARG_LINKS})
  add_dependencies(QFuse${name} QFuseIncGen)
endfunction()

# qfuse_embed(OUTPUT FUNCTION files...) generates a function of Support/Embedded.h.
function(qfuse_embed output function)
  set(script ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DINPUTS=${ARGN}" -DOUTPUT=${output}
      -DFUNCTION=${function} -P ${script}
    DEPENDS ${ARGN} ${script}
    VERBATIM)
endfunction()
