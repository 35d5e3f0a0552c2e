# With QFUSE_STATIC, one library holds the three programs and what they use of
# LLVM and MLIR. That is half the size of LLVM's shared libraries and their own
# dependencies, Z3 and ICU among them, which decides it for the wheel.

# LLD and MLIR ask for these targets by name, so each becomes a linker script
# that lists the archives. Debian's LTO library needs Polly's.
set(LLVM_archives libLLVM*.a libPolly*.a)
set(MLIR_archives libMLIR*.a)
foreach(upstream LLVM MLIR)
  list(TRANSFORM ${upstream}_archives PREPEND ${LLVM_LIBRARY_DIR}/)
  file(GLOB archives ${${upstream}_archives})
  list(JOIN archives "\"\n\"" archives)
  set(script ${PROJECT_BINARY_DIR}/${upstream}.ld)
  file(CONFIGURE OUTPUT ${script} CONTENT "INPUT(\"@archives@\" -lz -lzstd)\n" @ONLY)
  set_target_properties(${upstream} PROPERTIES
    IMPORTED_CONFIGURATIONS "" IMPORTED_LOCATION ${script} IMPORTED_NO_SONAME OFF)
endforeach()

# Only the programs' main functions are exported, so the linker drops the rest.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Tools.map
  CONTENT "{ global: extern \"C++\" { main_qfuse*; }; local: *; };\n")
add_library(QFuseTools SHARED)
target_precompile_headers(QFuseTools REUSE_FROM QFuseUpstream)
target_link_libraries(QFuseTools PRIVATE QFuseCommands QFusePipelines)
target_link_options(QFuseTools PRIVATE -fuse-ld=lld
  LINKER:--version-script=${PROJECT_BINARY_DIR}/Tools.map,--gc-sections,--icf=safe,-z,defs)
set_target_properties(QFuseTools PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS QFuseTools DESTINATION lib/qfuse/lib COMPONENT tools)

foreach(tool ${tools})
  string(MAKE_C_IDENTIFIER main_${tool} main)
  target_sources(QFuseTools PRIVATE ${tool}.cpp)
  set_property(SOURCE ${tool}.cpp APPEND PROPERTY COMPILE_DEFINITIONS main=${main})
  file(CONFIGURE OUTPUT ${main}.cpp CONTENT [[
int @main@(int, char **);
int main(int argc, char **argv) { return @main@(argc, argv); }
]] @ONLY)
  add_executable(${tool} ${CMAKE_CURRENT_BINARY_DIR}/${main}.cpp)
  target_link_libraries(${tool} PRIVATE QFuseTools)
endforeach()
