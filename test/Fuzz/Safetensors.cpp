//===- Safetensors.cpp - Fuzzes the safetensors reader and the codecs -----===//
//
// The input is a config, a null byte, and a safetensors file.
//
//===----------------------------------------------------------------------===//

#include "Fuzz.h"

using namespace qfuse;

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  auto [config, tensors] = StringRef(data, size).split('\0');
  saveInput("config.json", config);
  llvm::consumeError(
      planInput({.input = saveInput("model.safetensors", tensors)}));
  return 0;
}
