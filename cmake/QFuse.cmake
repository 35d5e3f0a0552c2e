# How qfuse's own targets are built.

include_directories(${PROJECT_SOURCE_DIR}/include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include ${LLVM_INCLUDE_DIRS}
  ${MLIR_INCLUDE_DIRS})
add_compile_options(-Wall -Wextra -Wno-unused-parameter
  -Wno-missing-field-initializers $<$<BOOL:${QFUSE_WERROR}>:-Werror>)
if(NOT LLVM_ENABLE_RTTI)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-rtti>)
endif()

if(QFUSE_STATIC)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  add_compile_options(-ffunction-sections -fdata-sections)
endif()
if(QFUSE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link
    -fno-sanitize-recover=all -O1 -gline-tables-only -UNDEBUG -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined -fuse-ld=lld)
endif()

# Parsing these would be most of the build, and so would instantiating their
# templates in each file. A file still includes what it needs, which
# -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DQFUSE_UNITY=OFF checks.
file(CONFIGURE OUTPUT Upstream.cpp CONTENT "")
add_library(QFuseUpstream OBJECT ${PROJECT_BINARY_DIR}/Upstream.cpp)
target_link_libraries(QFuseUpstream PRIVATE nlohmann_json::nlohmann_json)
target_precompile_headers(QFuseUpstream PRIVATE
  <llvm/ADT/StringExtras.h> <llvm/Support/FormatVariadic.h>
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Linalg/IR/Linalg.h> <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/MemRef/IR/MemRef.h> <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Vector/IR/VectorOps.h> <mlir/Pass/Pass.h> <nlohmann/json.hpp>)
# So that ccache can keep what is built with them.
target_compile_options(QFuseUpstream PRIVATE
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

# Installs QFuseName, which other projects know as QFuse::Name.
function(qfuse_install_library name)
  set_target_properties(QFuse${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(QFuse${name} INTERFACE $<INSTALL_INTERFACE:QFuse::Headers>)
  install(TARGETS QFuse${name} EXPORT QFuseLibraries
    ARCHIVE DESTINATION lib COMPONENT development)
endfunction()

# qfuse_library(Name sources... [LINKS libraries...]) defines QFuseName.
function(qfuse_library name)
  cmake_parse_arguments(ARG "" "" LINKS ${ARGN})
  add_library(QFuse${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(QFuse${name} PUBLIC ${ARG_LINKS})
  target_precompile_headers(QFuse${name} REUSE_FROM QFuseUpstream)
  set_target_properties(QFuse${name} PROPERTIES UNITY_BUILD ${QFUSE_UNITY})
  add_dependencies(QFuse${name} QFuseIncGen)
  qfuse_install_library(${name})
endfunction()

# qfuse_embed(OUTPUT FUNCTION files...) generates a function of Support/Embedded.h.
function(qfuse_embed output function)
  set(script ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DINPUTS=${ARGN}" -DOUTPUT=${output}
      -DFUNCTION=${function} -P ${script}
    DEPENDS ${ARGN} ${script}
    VERBATIM)
  set_source_files_properties(${output} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
