# A pass of your own, as a plugin and within a program:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   qfuse compile MODEL --load-pass-plugin build/CapLogits.so \
#     --passes-after fuse=cap-logits -o model.o

cmake_minimum_required(VERSION 3.25)
project(CapLogits LANGUAGES C CXX)

find_package(QFuse REQUIRED COMPONENTS Libraries)

add_library(Pass OBJECT CapLogits.cpp)
set_target_properties(Pass PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(Pass PUBLIC QFuse::Headers)

# The program that loads a plugin brings the dialect, so a plugin links none.
add_library(CapLogits MODULE)
set_target_properties(CapLogits PROPERTIES PREFIX "")
target_link_libraries(CapLogits PRIVATE Pass)

add_executable(cap-opt cap-opt.cpp)
target_link_libraries(cap-opt PRIVATE Pass QFuse::Pipelines)
