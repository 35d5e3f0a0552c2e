//===- Gguf.h - The GGUF container ------------------------------*- C++ -*-===//

#ifndef QFUSE_CHECKPOINT_GGUF_H
#define QFUSE_CHECKPOINT_GGUF_H

#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Checkpoint/Safetensors.h"

namespace qfuse {

/// A row of a tensor is whole blocks of `size` elements.
struct GgufType {
  uint32_t id;
  /// The `dtype` of its tensors.
  StringRef name;
  int64_t size, bytes;
};

/// Null for a dtype that GGUF lacks.
const GgufType *findGgufType(StringRef name);

/// What each of RoPE's frequencies is divided by. It goes into the graph, as a
/// key of a config would.
constexpr StringLiteral kRopeDivisorsTensor = "rope_freqs.weight";

struct GgufFile {
  SortedJson keys;
  /// Their shapes are in the usual order, with K last.
  std::vector<Tensor> tensors;
};

/// By its name, or else by its first bytes.
bool isGguf(StringRef path);

/// Reads and validates the header, and for a split model those of all parts.
Expected<GgufFile> readGguf(StringRef path);

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_GGUF_H
