# Writes OUTPUT, a C++ file in which qfuse::FUNCTION() returns INPUT's bytes.

file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
file(WRITE ${OUTPUT} "#include \"qfuse/Runtime/Embedded.h\"
std::string_view qfuse::${FUNCTION}() {
  alignas(8) static const unsigned char kBytes[] = {${bytes}};
  return {reinterpret_cast<const char *>(kBytes), sizeof(kBytes)};
}
")
