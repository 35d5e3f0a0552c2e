qfuse_library(Support
  Authorship.cpp
  Error.cpp
  Files.cpp
  Floats.cpp
  Names.cpp
  OutputFiles.cpp
  Regex.cpp
  Text.cpp
  LINKS QFuseABI LLVM ${PCRE2_LIBRARY})
target_include_directories(QFuseSupport SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
