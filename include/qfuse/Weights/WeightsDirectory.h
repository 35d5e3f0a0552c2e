//===- WeightsDirectory.h - All of a .qfw but its weights -----------------===//
//
// A runtime::WeightsHeader, the checksums, and a JSON directory of the layers
// with their layouts. From the next page on come each layer's strips, and then
// the arrays. A language model's tables of text follow `fileBytes`.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_WEIGHTS_WEIGHTSDIRECTORY_H
#define QFUSE_WEIGHTS_WEIGHTSDIRECTORY_H

#include "qfuse/ABI/Abi.h"
#include "qfuse/Weights/Computation.h"
#include "qfuse/Weights/Layer.h"

namespace qfuse {

/// It has no checksums and no computation. Only `qfuse pack` reads it.
constexpr int64_t kUncheckedVersion = 1;

inline uint64_t locateDirectory(const runtime::WeightsHeader &header) {
  return sizeof(header) + sizeof(uint64_t) * header.checksumCount;
}

/// The bytes under one checksum. The arrays' member has no layer.
struct Region {
  Member member;
  int64_t offset, bytes;
};

struct WeightsDirectory {
  /// Gives them their offsets.
  static WeightsDirectory place(std::vector<Layer> layers,
                                std::vector<Array> arrays = {},
                                Computation computation = {});

  /// From `text` as place() wrote it. Errors start with `origin`.
  static Expected<WeightsDirectory> parse(StringRef text, StringRef origin);

  std::vector<Layer> layers;
  std::vector<Array> arrays;
  Computation computation;
  std::string text;
  runtime::WeightsHeader header = {};

  std::vector<Region> getRegions() const;
  /// All that precedes the first layer. Missing checksums are 0.
  std::string getPreamble(std::vector<uint64_t> checksums = {}) const;
};

} // namespace qfuse

#endif // QFUSE_WEIGHTS_WEIGHTSDIRECTORY_H
