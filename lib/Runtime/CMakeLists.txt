# The runtime goes into every object as bitcode, for the triple's baseline and
# without system headers.

find_program(QFUSE_LLVM_LINK llvm-link HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

set(common_sources Adapters Cache Chunk Context ContextFile Embed Evaluate Graphs
  Image LayerIndex Model Pool Shares TextThunks Thunks Weights)
set(gpu_sources BackendGpu GpuCommands GpuEntries GpuMemory)
set(cpu_sources BackendCpu)
set(cuda_sources ${gpu_sources} DeviceCuda CudaDriver)
set(vulkan_sources ${gpu_sources} DeviceVulkan VulkanConnection)

# The readers of text also run in the compiler. For bitcode they are one file,
# optimized for size, so that each object need not optimize them again.
set(readers Arena Builtins Collections Decimal Json Machine Operators Printing
  Stream Strings Tokenizer Utf8 Values Words)
list(TRANSFORM readers REPLACE ".+" "Text/\\0.cpp")
set(text_sources ${readers} Text/Answer.cpp Text/Calls.cpp Text/Chat.cpp
  Text/Passages.cpp Text/Sampler.cpp Text/Transcript.cpp)
list(TRANSFORM text_sources REPLACE ".+" "#include \"${CMAKE_CURRENT_SOURCE_DIR}/\\0\"\n")
string(JOIN "" text_sources ${text_sources})
file(CONFIGURE OUTPUT AllText.cpp CONTENT "${text_sources}")

function(qfuse_bitcode output source triple)
  add_custom_command(OUTPUT ${output}
    COMMAND ${QFUSE_CLANG} --no-default-config --target=${triple} -std=c++20
      ${ARGN} -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti
      -fno-stack-protector -fno-ident -Wall -I${PROJECT_SOURCE_DIR}/include
      -idirafter ${VULKAN_INCLUDE_DIR} -MD -MF ${output}.d -emit-llvm -o ${output}
      -c ${source}
    DEPENDS ${source}
    DEPFILE ${output}.d)
endfunction()

# qfuse_runtime(TRIPLE sources... BACKENDS backends... [FLAGS flags...]) builds
# each TRIPLE-BACKEND.bc, and TRIPLE-text.bc. Each row of Target/Platform.cpp
# needs one.
function(qfuse_runtime triple)
  cmake_parse_arguments(ARG "" "" "BACKENDS;FLAGS" ${ARGN})
  foreach(backend ${ARG_BACKENDS})
    set(parts)
    foreach(source ${common_sources} ${${backend}_sources} ${ARG_UNPARSED_ARGUMENTS})
      cmake_path(GET source FILENAME stem)
      set(part ${triple}-${stem}.bc)
      list(APPEND parts ${part})
      if(NOT part IN_LIST built)
        list(APPEND built ${part})
        qfuse_bitcode(${part} ${CMAKE_CURRENT_SOURCE_DIR}/${source}.cpp ${triple}
          -O2 ${ARG_FLAGS})
      endif()
    endforeach()
    add_custom_command(OUTPUT ${triple}-${backend}.bc
      COMMAND ${QFUSE_LLVM_LINK} ${parts} -o ${triple}-${backend}.bc
      DEPENDS ${parts})
    list(APPEND bitcode ${CMAKE_CURRENT_BINARY_DIR}/${triple}-${backend}.bc)
  endforeach()
  # With no fused products, a seed draws the same tokens on every CPU.
  qfuse_bitcode(${triple}-text.bc ${CMAKE_CURRENT_BINARY_DIR}/AllText.cpp ${triple}
    -Os -ffp-contract=off -fvisibility=hidden ${ARG_FLAGS})
  set(bitcode ${bitcode} ${CMAKE_CURRENT_BINARY_DIR}/${triple}-text.bc PARENT_SCOPE)
endfunction()

set(x86_linux ../ABI/CpuX86 SystemPosix SystemLinux TopologyLinux FLAGS -fPIC)
# Outlined atomics would call the compiler's support library.
set(arm_linux ../ABI/CpuAArch64Linux SystemPosix SystemLinux TopologyLinux
  FLAGS -fPIC -mno-outline-atomics -mfix-cortex-a53-835769)
set(usual BACKENDS cpu vulkan)
qfuse_runtime(x86_64-unknown-linux-gnu ${x86_linux} ${usual} cuda)
qfuse_runtime(aarch64-unknown-linux-gnu ${arm_linux} ${usual} cuda)
# The code for text is the same in every object, and compiling it would take a
# quarter of a small model's time. So for Linux it is compiled once, here.
foreach(triple x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu)
  add_custom_command(OUTPUT ${triple}-text.elf
    COMMAND ${QFUSE_CLANG} --no-default-config --target=${triple} -Os -fPIC
      -Xclang -disable-llvm-passes -c ${triple}-text.bc -o ${triple}-text.elf
    DEPENDS ${triple}-text.bc)
  list(APPEND bitcode ${CMAKE_CURRENT_BINARY_DIR}/${triple}-text.elf)
endforeach()
qfuse_runtime(x86_64-unknown-linux-android29 ${x86_linux} ${usual})
qfuse_runtime(aarch64-unknown-linux-android29 ${arm_linux} ${usual})
qfuse_runtime(x86_64-apple-macosx14.4.0 ../ABI/CpuX86 SystemPosix SystemApple TopologyApple
  ${usual})
qfuse_runtime(arm64-apple-macosx14.4.0 CpuAArch64Apple SystemPosix SystemApple TopologyApple
  ${usual})
qfuse_runtime(x86_64-w64-windows-gnu ../ABI/CpuX86 SystemWindows TopologyWindows ${usual})
qfuse_runtime(x86_64-pc-windows-msvc ../ABI/CpuX86 SystemWindows TopologyWindows ${usual})
qfuse_runtime(wasm32-unknown-unknown SystemWasm BACKENDS cpu
  FLAGS -matomics -mbulk-memory -msimd128)

qfuse_embed(EmbeddedRuntime.cpp getRuntimeFile ${bitcode}
  ${PROJECT_SOURCE_DIR}/include/qfuse/ABI/Api.h
  ${PROJECT_SOURCE_DIR}/include/qfuse/ABI/TextApi.h
  ${PROJECT_SOURCE_DIR}/include/qfuse/ABI/AdapterApi.h
  ${PROJECT_SOURCE_DIR}/include/qfuse/ABI/EmbedApi.h
  ${CMAKE_CURRENT_SOURCE_DIR}/Module.js ${CMAKE_CURRENT_SOURCE_DIR}/Module.d.ts)
qfuse_library(Runtime EmbeddedRuntime.cpp ${readers} Text/HostPages.cpp
  LINKS QFuseABI)
