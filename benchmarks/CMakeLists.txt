# Nothing here is built by CMake.
