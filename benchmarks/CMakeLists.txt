add_executable(qfuse-yardstick EXCLUDE_FROM_ALL Yardstick.cpp)
target_link_libraries(qfuse-yardstick PRIVATE QFuseDriver)
