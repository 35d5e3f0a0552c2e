# The runtime goes into every object as bitcode, for the triple's baseline and
# without system headers.

find_program(QFUSE_LLVM_LINK llvm-link HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

# qfuse_runtime(TRIPLE sources... [FLAGS flags...]) builds TRIPLE.bc. Each row of
# Target/Platform.cpp needs one.
function(qfuse_runtime triple)
  cmake_parse_arguments(ARG "" "" FLAGS ${ARGN})
  foreach(source Dispatch LayerIndex Model Pool ${ARG_UNPARSED_ARGUMENTS})
    set(part ${triple}-${source}.bc)
    add_custom_command(OUTPUT ${part}
      COMMAND ${QFUSE_CLANG} --no-default-config --target=${triple} -std=c++20
        -O2 ${ARG_FLAGS} -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti
        -fno-stack-protector -fno-ident -Wall -I${PROJECT_SOURCE_DIR}/include
        -MD -MF ${part}.d -emit-llvm -o ${part}
        -c ${CMAKE_CURRENT_SOURCE_DIR}/${source}.cpp
      DEPENDS ${source}.cpp
      DEPFILE ${part}.d)
    list(APPEND parts ${part})
  endforeach()
  add_custom_command(OUTPUT ${triple}.bc
    COMMAND ${QFUSE_LLVM_LINK} ${parts} -o ${triple}.bc
    DEPENDS ${parts})
  set(bitcode ${bitcode} ${CMAKE_CURRENT_BINARY_DIR}/${triple}.bc PARENT_SCOPE)
endfunction()

set(linux SystemPosix SystemLinux FLAGS -fPIC)
set(apple SystemPosix SystemApple)
# Outlined atomics would call the compiler's support library.
set(atomics -mno-outline-atomics)
qfuse_runtime(x86_64-unknown-linux-gnu CpuX86 ${linux})
qfuse_runtime(aarch64-unknown-linux-gnu CpuAArch64Linux ${linux} ${atomics})
qfuse_runtime(x86_64-unknown-linux-android29 CpuX86 ${linux})
qfuse_runtime(aarch64-unknown-linux-android29 CpuAArch64Linux ${linux} ${atomics})
qfuse_runtime(x86_64-apple-macosx14.4.0 CpuX86 ${apple})
qfuse_runtime(arm64-apple-macosx14.4.0 CpuAArch64Apple ${apple})
qfuse_runtime(x86_64-w64-windows-gnu CpuX86 SystemWindows)
qfuse_runtime(x86_64-pc-windows-msvc CpuX86 SystemWindows)

qfuse_embed(EmbeddedRuntime.cpp getRuntimeFile
  ${bitcode} ${PROJECT_SOURCE_DIR}/include/qfuse/Runtime/Api.h)
qfuse_library(Runtime EmbeddedRuntime.cpp)

# The compiler asks about its own CPU as an object would.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  qfuse_library(HostCpu CpuX86.cpp)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  qfuse_library(HostCpu CpuAArch64Linux.cpp)
else()
  message(FATAL_ERROR "qfuse builds on Linux, for x86-64 or AArch64")
endif()
