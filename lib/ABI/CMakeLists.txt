# The compiler asks about its own CPU as an object would.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  qfuse_library(ABI CpuX86.cpp)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  qfuse_library(ABI CpuAArch64Linux.cpp)
else()
  message(FATAL_ERROR "qfuse builds on Linux, for x86-64 or AArch64")
endif()
