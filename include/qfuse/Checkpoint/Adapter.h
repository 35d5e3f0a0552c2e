//===- Adapter.h - A low-rank adapter's files -----------------------------===//

#ifndef QFUSE_CHECKPOINT_ADAPTER_H
#define QFUSE_CHECKPOINT_ADAPTER_H

#include "qfuse/Checkpoint/Safetensors.h"

namespace qfuse {

/// A LoRA of PEFT, mlx-lm or GGUF. It adds `scale * up * (down * x)` to layers.
struct Adapter {
  /// Takes a folder, a safetensors file with its config beside it, or a GGUF
  /// file. Refuses whatever computes anything else, such as DoRA.
  static Expected<Adapter> open(StringRef path);

  struct Factors {
    /// Row by row, as rank x K and N x rank, however they are stored.
    Expected<std::vector<float>> read(const Tensor &factor) const;

    Tensor down, up;
    bool isTransposed = false;
    int64_t rank = 0, n = 0, k = 0;
    double scale = 1;
  };

  /// The file of its tensors.
  std::string path;
  /// By the layers' names, as the adapter's tool has them.
  std::map<std::string, Factors> layers = {};
  /// Empty unless it is a GGUF file.
  std::string ggufArchitecture = {};
};

} // namespace qfuse

#endif // QFUSE_CHECKPOINT_ADAPTER_H
