# The runtime goes into every object as bitcode, for the triple's baseline and
# without system headers. QFuseRuntime holds it, and the API's header, as text.

set(triple x86_64-unknown-linux-gnu)
set(sources CpuX86 Dispatch LayerIndex Model Pool SystemLinux)

find_program(QFUSE_LLVM_LINK llvm-link HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
foreach(source ${sources})
  add_custom_command(OUTPUT ${source}.bc
    COMMAND ${QFUSE_CLANG} --no-default-config --target=${triple} -std=c++20 -O2
      -fPIC -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti
      -fno-stack-protector -fno-ident -Wall -I${PROJECT_SOURCE_DIR}/include
      -MD -MF ${source}.d -emit-llvm -o ${source}.bc
      -c ${CMAKE_CURRENT_SOURCE_DIR}/${source}.cpp
    DEPENDS ${source}.cpp
    DEPFILE ${source}.d)
  list(APPEND bitcode ${source}.bc)
endforeach()
add_custom_command(OUTPUT Runtime.bc
  COMMAND ${QFUSE_LLVM_LINK} ${bitcode} -o Runtime.bc
  DEPENDS ${bitcode})

set(embed ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
set(api ${PROJECT_SOURCE_DIR}/include/qfuse/Runtime/Api.h)
add_custom_command(OUTPUT Bitcode.cpp
  COMMAND ${CMAKE_COMMAND} -DINPUT=Runtime.bc -DOUTPUT=Bitcode.cpp
    -DFUNCTION=getRuntimeBitcode -P ${embed}
  DEPENDS Runtime.bc ${embed})
add_custom_command(OUTPUT ApiText.cpp
  COMMAND ${CMAKE_COMMAND} -DINPUT=${api} -DOUTPUT=ApiText.cpp
    -DFUNCTION=getApiText -P ${embed}
  DEPENDS ${api} ${embed})
qfuse_library(Runtime Bitcode.cpp ApiText.cpp)

# Never built: it gives editors and clang-tidy these files' flags.
list(TRANSFORM sources APPEND .cpp)
add_library(QFuseRuntimeSources OBJECT EXCLUDE_FROM_ALL ${sources})
target_compile_options(QFuseRuntimeSources PRIVATE -ffreestanding)
