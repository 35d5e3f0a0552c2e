# The runtime goes into every object as bitcode, for the triple's baseline and
# without system headers.

find_program(QFUSE_LLVM_LINK llvm-link HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

set(common_sources Cache Chunk Context ContextFile Evaluate Graphs Image LayerIndex
  Model Pool Shares Thunks Weights)
set(gpu_sources BackendGpu GpuCommands GpuEntries GpuMemory)
set(cpu_sources BackendCpu)
set(cuda_sources ${gpu_sources} DeviceCuda CudaDriver)
set(vulkan_sources ${gpu_sources} DeviceVulkan VulkanConnection)

# qfuse_runtime(TRIPLE sources... BACKENDS backends... [FLAGS flags...]) builds
# each TRIPLE-BACKEND.bc. Each row of Target/Platform.cpp needs one.
function(qfuse_runtime triple)
  cmake_parse_arguments(ARG "" "" "BACKENDS;FLAGS" ${ARGN})
  foreach(backend ${ARG_BACKENDS})
    set(parts)
    foreach(source ${common_sources} ${${backend}_sources} ${ARG_UNPARSED_ARGUMENTS})
      cmake_path(GET source FILENAME stem)
      set(part ${triple}-${stem}.bc)
      list(APPEND parts ${part})
      if(part IN_LIST built)
        continue()
      endif()
      list(APPEND built ${part})
      add_custom_command(OUTPUT ${part}
        COMMAND ${QFUSE_CLANG} --no-default-config --target=${triple} -std=c++20
          -O2 ${ARG_FLAGS} -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti
          -fno-stack-protector -fno-ident -Wall -I${PROJECT_SOURCE_DIR}/include
          -idirafter ${VULKAN_INCLUDE_DIR} -MD -MF ${part}.d -emit-llvm -o ${part}
          -c ${CMAKE_CURRENT_SOURCE_DIR}/${source}.cpp
        DEPENDS ${source}.cpp
        DEPFILE ${part}.d)
    endforeach()
    add_custom_command(OUTPUT ${triple}-${backend}.bc
      COMMAND ${QFUSE_LLVM_LINK} ${parts} -o ${triple}-${backend}.bc
      DEPENDS ${parts})
    list(APPEND bitcode ${CMAKE_CURRENT_BINARY_DIR}/${triple}-${backend}.bc)
  endforeach()
  set(bitcode ${bitcode} PARENT_SCOPE)
endfunction()

set(x86_linux ../ABI/CpuX86 SystemPosix SystemLinux TopologyLinux FLAGS -fPIC)
# Outlined atomics would call the compiler's support library.
set(arm_linux ../ABI/CpuAArch64Linux SystemPosix SystemLinux TopologyLinux
  FLAGS -fPIC -mno-outline-atomics -mfix-cortex-a53-835769)
set(usual BACKENDS cpu vulkan)
qfuse_runtime(x86_64-unknown-linux-gnu ${x86_linux} ${usual} cuda)
qfuse_runtime(aarch64-unknown-linux-gnu ${arm_linux} ${usual} cuda)
qfuse_runtime(x86_64-unknown-linux-android29 ${x86_linux} ${usual})
qfuse_runtime(aarch64-unknown-linux-android29 ${arm_linux} ${usual})
qfuse_runtime(x86_64-apple-macosx14.4.0 ../ABI/CpuX86 SystemPosix SystemApple TopologyApple
  ${usual})
qfuse_runtime(arm64-apple-macosx14.4.0 CpuAArch64Apple SystemPosix SystemApple TopologyApple
  ${usual})
qfuse_runtime(x86_64-w64-windows-gnu ../ABI/CpuX86 SystemWindows TopologyWindows ${usual})
qfuse_runtime(x86_64-pc-windows-msvc ../ABI/CpuX86 SystemWindows TopologyWindows ${usual})

qfuse_embed(EmbeddedRuntime.cpp getRuntimeFile
  ${bitcode} ${PROJECT_SOURCE_DIR}/include/qfuse/ABI/Api.h)
qfuse_library(Runtime EmbeddedRuntime.cpp LINKS QFuseABI)
