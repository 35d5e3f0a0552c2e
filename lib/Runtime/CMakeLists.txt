# The runtime goes into every object as bitcode, for the triple's baseline and
# without system headers.

find_program(QFUSE_LLVM_LINK llvm-link HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

# qfuse_runtime(TRIPLE BACKEND sources... [FLAGS flags...]) builds
# TRIPLE-BACKEND.bc. Each row of Target/Platform.cpp needs one for "cpu".
function(qfuse_runtime triple backend)
  cmake_parse_arguments(ARG "" "" FLAGS ${ARGN})
  set(name ${triple}-${backend})
  foreach(source ${common_sources} ${${backend}_sources} ${ARG_UNPARSED_ARGUMENTS})
    cmake_path(GET source FILENAME stem)
    set(part ${name}-${stem}.bc)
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
  add_custom_command(OUTPUT ${name}.bc
    COMMAND ${QFUSE_LLVM_LINK} ${parts} -o ${name}.bc
    DEPENDS ${parts})
  set(bitcode ${bitcode} ${CMAKE_CURRENT_BINARY_DIR}/${name}.bc PARENT_SCOPE)
endfunction()

set(common_sources Cache Chunk Context ContextFile Evaluate Graphs Image LayerIndex
  Model Pool Thunks Weights)
set(cpu_sources BackendCpu)
set(cuda_sources BackendCuda CudaDriver)
set(x86_linux ../ABI/CpuX86 SystemPosix SystemLinux FLAGS -fPIC)
# Outlined atomics would call the compiler's support library.
set(arm_linux ../ABI/CpuAArch64Linux SystemPosix SystemLinux
  FLAGS -fPIC -mno-outline-atomics -mfix-cortex-a53-835769)
foreach(backend cpu cuda)
  qfuse_runtime(x86_64-unknown-linux-gnu ${backend} ${x86_linux})
  qfuse_runtime(aarch64-unknown-linux-gnu ${backend} ${arm_linux})
endforeach()
qfuse_runtime(x86_64-unknown-linux-android29 cpu ${x86_linux})
qfuse_runtime(aarch64-unknown-linux-android29 cpu ${arm_linux})
qfuse_runtime(x86_64-apple-macosx14.4.0 cpu ../ABI/CpuX86 SystemPosix SystemApple)
qfuse_runtime(arm64-apple-macosx14.4.0 cpu CpuAArch64Apple SystemPosix SystemApple)
qfuse_runtime(x86_64-w64-windows-gnu cpu ../ABI/CpuX86 SystemWindows)
qfuse_runtime(x86_64-pc-windows-msvc cpu ../ABI/CpuX86 SystemWindows)

qfuse_embed(EmbeddedRuntime.cpp getRuntimeFile
  ${bitcode} ${PROJECT_SOURCE_DIR}/include/qfuse/ABI/Api.h)
qfuse_library(Runtime EmbeddedRuntime.cpp LINKS QFuseABI)
