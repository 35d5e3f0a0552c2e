# A library that programs load in the CUDA driver's place. It needs no LLVM.

# The compiler needs just the names in its headers.
add_library(QFuseSimulator INTERFACE)
target_link_libraries(QFuseSimulator INTERFACE QFuseRuntime)
qfuse_install_library(Simulator)

add_library(qfuse-cuda-simulator SHARED Driver.cpp Memory.cpp Mma.cpp ThreadBlock.cpp)
set_target_properties(qfuse-cuda-simulator PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(qfuse-cuda-simulator PRIVATE Boost::context ${CMAKE_DL_LIBS})
# The programs that load it have no sanitizer's runtime.
if(QFUSE_SANITIZE)
  target_compile_options(qfuse-cuda-simulator PRIVATE -fno-sanitize=all)
  target_link_options(qfuse-cuda-simulator PRIVATE -fno-sanitize=all)
endif()
# The real driver may be in the same process, with the same names.
target_link_options(qfuse-cuda-simulator PRIVATE LINKER:-Bsymbolic)
