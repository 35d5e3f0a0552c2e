# Writes OUTPUT, a C++ file in which qfuse::FUNCTION(name) returns the bytes of
# the file of that name among INPUTS.

set(text "#include \"qfuse/Support/Embedded.h\"\n")
string(APPEND text "std::string_view qfuse::${FUNCTION}(std::string_view name) {\n")
foreach(input ${INPUTS})
  cmake_path(GET input FILENAME name)
  file(READ ${input} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  string(APPEND text "  if (name == \"${name}\") {
    alignas(8) static const unsigned char kBytes[] = {${bytes}};
    return {reinterpret_cast<const char *>(kBytes), sizeof(kBytes)};
  }\n")
endforeach()
file(WRITE ${OUTPUT} "${text}  return {};\n}\n")
