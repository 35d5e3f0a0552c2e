find_package(Python3 COMPONENTS Interpreter)
find_program(QFUSE_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR})
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_executable(qfuse-test-fragments Simulator/Fragments.cpp)
target_link_libraries(qfuse-test-fragments PRIVATE MLIR LLVM)

# These need libFuzzer, which only the sanitized build asks for.
foreach(fuzzer Config Gguf Safetensors Template Tokenizer Weights)
  string(TOLOWER qfuse-fuzz-${fuzzer} name)
  add_executable(${name} Fuzz/${fuzzer}.cpp)
  if(fuzzer MATCHES "Template|Tokenizer")
    target_link_libraries(${name} PRIVATE QFuseText MLIR)
  else()
    target_link_libraries(${name} PRIVATE QFuseCommands)
  endif()
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${QFUSE_SANITIZE}>>)
endforeach()

if(QFUSE_LIT)
  add_custom_target(check-qfuse
    COMMAND ${QFUSE_LIT} -sv --show-unsupported ${CMAKE_CURRENT_BINARY_DIR}
    USES_TERMINAL)
else()
  add_custom_target(check-qfuse
    COMMAND ${CMAKE_COMMAND} -E echo "skipped: the tests need lit, which was not found")
endif()
add_dependencies(check-qfuse qfuse qfuse-opt qfuse-translate qfuse-test-fragments)
