# Finds what qfuse builds with. Nothing here installs or downloads.

find_package(MLIR QUIET CONFIG HINTS /usr/lib/llvm-22)
if(NOT MLIR_FOUND)
  message(FATAL_ERROR "qfuse needs MLIR 22. './dev build' and './dev wheel' "
    "install it; or set MLIR_DIR to the folder with MLIRConfig.cmake")
endif()
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "qfuse needs MLIR 22, but MLIR_DIR has ${LLVM_PACKAGE_VERSION}")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
list(APPEND CMAKE_PREFIX_PATH ${LLVM_INSTALL_PREFIX})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

find_package(LLD REQUIRED CONFIG HINTS ${MLIR_DIR}/../lld)
find_package(nlohmann_json 3.11 REQUIRED CONFIG)
# The GPU simulator's fibers. Its library is copied about, so it links them in.
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost REQUIRED CONFIG COMPONENTS context)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
# Calibration's linear algebra. Linked in, it needs no Fortran library, and
# Debian's serial build starts no threads.
find_library(OPENBLAS_LIBRARY NAMES libopenblas.a openblas
  PATH_SUFFIXES openblas-serial REQUIRED)
find_path(OPENBLAS_INCLUDE_DIR openblas_config.h
  PATH_SUFFIXES openblas-serial openblas REQUIRED)
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)

# The runtime is compiled to bitcode, which this LLVM must be able to read.
find_program(QFUSE_CLANG NAMES clang-22 clang
  HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
