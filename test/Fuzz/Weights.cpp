//===- Weights.cpp - Fuzzes the .qfw reader -------------------------------===//

#include "Fuzz.h"

using namespace qfuse;

static Error read(StringRef bytes) {
  QFUSE_ASSIGN(WeightsFile file,
               WeightsFile::open(saveInput("model.qfw", bytes)));
  llvm::consumeError(file.check());
  for (const Array &array : file.directory.arrays)
    QFUSE_TRY(file.getArrays()(array).takeError());
  return readSomeRows(file.directory.layers, file.getRows());
}

/// No fuzzer guesses a SHA-256, so this gives the directory a header that fits.
static Error readResealed(StringRef bytes) {
  auto [text, rest] = bytes.substr(bytes.find(R"({"version")")).split('\0');
  QFUSE_ASSIGN(WeightsDirectory directory, WeightsDirectory::parse(text, ""));
  std::string file = directory.getPreamble() + rest.ltrim('\0').str();
  file.resize(std::min<uint64_t>(directory.header.fileBytes, 1 << 20));
  return read(file);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::consumeError(read({data, size}));
  llvm::consumeError(readResealed({data, size}));
  return 0;
}
