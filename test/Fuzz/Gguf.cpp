//===- Gguf.cpp - Fuzzes the GGUF reader, its blocks and its keys ---------===//

#include "Fuzz.h"

using namespace qfuse;

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::consumeError(
      planInput({.input = saveInput("model.gguf", {data, size})}));
  return 0;
}
