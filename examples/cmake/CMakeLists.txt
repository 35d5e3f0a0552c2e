# Compiles a model as part of the build, and links it into a program.
#
#     cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX -DCHECKPOINT=FOLDER
#     cmake --build build --target run

cmake_minimum_required(VERSION 3.21)
project(generate C)

find_package(QFuse 0.1 REQUIRED)
set(CHECKPOINT "" CACHE PATH "The model's folder")
qfuse_add_model(model CHECKPOINT ${CHECKPOINT} TARGET host)

add_executable(generate ../generate.c)
target_link_libraries(generate PRIVATE model)
add_custom_target(run COMMAND generate $<TARGET_PROPERTY:model,QFUSE_WEIGHTS> 1 2 3 VERBATIM)
