# find_package(QFuse) defines the programs QFuse::qfuse, QFuse::qfuse-opt and
# QFuse::qfuse-translate, and this function:
#
#   qfuse_add_model(<target> CHECKPOINT <path> [TARGET <name>] [TRIPLE <triple>]
#                   [NAME <stem>] [CONFIG <file>] [OPTIONS <flag>...])
#
# <target> is a library to link, which brings NAME.h and NAME_module. Its
# property QFUSE_WEIGHTS is the path of NAME.qfw.
#
# With `COMPONENTS Libraries`, it also defines one library for each folder of the
# compiler, such as QFuse::Dialect and QFuse::Pipelines, and QFuse::Headers.

if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "QFuse needs CMake 3.21 or later")
endif()
cmake_policy(VERSION 3.21...3.25)
include(${CMAKE_CURRENT_LIST_DIR}/QFuseTargets.cmake)

if("Libraries" IN_LIST QFuse_FIND_COMPONENTS)
  if(NOT EXISTS ${CMAKE_CURRENT_LIST_DIR}/QFuseLibraries.cmake)
    set(QFuse_FOUND FALSE)
    set(QFuse_NOT_FOUND_MESSAGE "the wheel has no libraries; use `cmake --install`")
    return()
  endif()
  include(${CMAKE_CURRENT_LIST_DIR}/QFuseHeaders.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/QFuseLibraries.cmake)
endif()

# The system that the project is built for.
function(_qfuse_find_triple result)
  string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" arch)
  if(ANDROID)
    set(${result} ${arch}-linux-android PARENT_SCOPE)
  elseif(MSVC)
    set(${result} ${arch}-pc-windows-msvc PARENT_SCOPE)
  elseif(WIN32)
    set(${result} ${arch}-w64-windows-gnu PARENT_SCOPE)
  else()
    string(TOLOWER ${arch}-${CMAKE_SYSTEM_NAME} triple)
    set(${result} ${triple} PARENT_SCOPE)
  endif()
endfunction()

function(qfuse_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "CHECKPOINT;CONFIG;NAME;TARGET;TRIPLE" OPTIONS)
  if(NOT ARG_CHECKPOINT OR DEFINED ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: qfuse_add_model(<target> CHECKPOINT <path> "
      "[TARGET <name>] [TRIPLE <triple>] [NAME <stem>] [CONFIG <file>] [OPTIONS <flag>...])")
  endif()
  if(NOT ARG_NAME)
    set(ARG_NAME ${target})
  endif()
  if(NOT ARG_TRIPLE AND CMAKE_CROSSCOMPILING)
    _qfuse_find_triple(ARG_TRIPLE)
  endif()
  foreach(flag CONFIG TARGET TRIPLE)
    if(ARG_${flag})
      string(TOLOWER ${flag} name)
      list(APPEND ARG_OPTIONS "--${name}=${ARG_${flag}}")
    endif()
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}.qfuse)
  set(stem ${folder}/${ARG_NAME})
  add_custom_command(OUTPUT ${stem}.o ${stem}.h ${stem}.qfw
    COMMAND QFuse::qfuse compile ${ARG_CHECKPOINT} ${ARG_OPTIONS} -o ${stem}.o
      --depfile ${stem}.d
    DEPENDS QFuse::qfuse
    DEPFILE ${stem}.d
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling the model ${target}"
    VERBATIM)

  set(language C)
  if(NOT CMAKE_C_COMPILER_LOADED)
    set(language CXX)
  endif()
  add_library(${target} STATIC ${stem}.o ${stem}.h)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE ${language}
    QFUSE_WEIGHTS ${stem}.qfw)
  target_include_directories(${target} INTERFACE ${folder})
  if(WIN32)
    target_link_libraries(${target} INTERFACE synchronization)
  elseif(ANDROID)
    target_link_libraries(${target} INTERFACE m)
    target_link_options(${target} INTERFACE LINKER:-z,max-page-size=16384)
  elseif(NOT APPLE)
    target_link_libraries(${target} INTERFACE m pthread ${CMAKE_DL_LIBS})
  endif()
endfunction()
