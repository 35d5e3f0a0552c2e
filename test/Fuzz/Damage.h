//===- Damage.h - What the fuzz targets of text share ---------------------===//
//
// Any input may be refused. None may crash, hang or trip a sanitizer.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TEST_FUZZ_DAMAGE_H
#define QFUSE_TEST_FUZZ_DAMAGE_H

#include "llvm/Support/DJB.h"

#include <random>
#include <string>

/// Changes a few bytes, as `seed` decides. Half are near the start, where the
/// tables have their offsets and their code.
inline std::string damage(std::string bytes, llvm::StringRef seed) {
  std::mt19937 random(llvm::djbHash(seed));
  for (size_t reach : {size_t(1024), size_t(1024), bytes.size(), bytes.size()})
    bytes[random() % std::min(reach, bytes.size())] = char(random() % 64);
  return bytes;
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size);

#endif // QFUSE_TEST_FUZZ_DAMAGE_H
