//===- Tower.h - What vision transformers share ---------------------------===//

#ifndef QFUSE_MODELS_TOWER_H
#define QFUSE_MODELS_TOWER_H

#include "qfuse/Models/Decoder.h"

namespace qfuse {

/// Builds a vision tower.
struct Tower : SubmodelBuilder {
  Tower(Keys config, SmallVector<Spelling> spellings);

  /// Declares the convolution over patches of `size` x `size` pixels and, for
  /// videos, `frames` frames. Its step takes the graph's pixels.
  Step addPatches(const std::string &name, int64_t size,
                  std::optional<int64_t> frames = {}, bool bias = true);

  struct Attention {
    /// The config key for the number of heads.
    StringRef headsKey;
    bool inputBias = true;
    /// Whether the layers `q`, `k` and `v` take the place of `qkv`.
    bool isSplit = false;
    /// Optional norms over whole rows of queries and keys, not over each head.
    Step queryNorm = {}, keyNorm = {};
    /// Builds RoPE's rotation by row and column, given the head size; empty if
    /// there is no RoPE.
    std::function<mlir::Value(Graph &, int64_t)> buildRotation = {};
    std::array<StringRef, 4> names = {"q", "k", "v", "proj"};
  };
  /// Declares the layers `qkv` and `proj`, with attention between them.
  Step addAttention(const std::string &prefix, const Attention &attention);
  /// Two layers, with what `readKind` gives between them.
  Step addMlp(std::array<std::string, 2> names, int64_t input, int64_t width,
              int64_t output, const std::function<Activation()> &readKind);

  /// Two residual steps, as a function of their own.
  static Step makeBlock(const std::string &prefix, Step attention, Step mlp);

  /// Returns the submodel, whose forward pass is `encode` of the pixels. Each
  /// `merge` x `merge` patches give one token. An `imageSize` of 0 is any.
  Submodel finish(int64_t merge, int64_t imageSize, Step encode);

  int64_t hidden, patchSize = 0;
};

/// Adds to each patch its place in a table of `side` x `side`, which has one
/// more entry first for a class token.
mlir::Value addPositions(Graph &graph, mlir::Value x, mlir::Value table,
                         int64_t side, bool hasClassToken);

/// The mean of the rows of each token's `merge` x `merge` patches.
mlir::Value poolPatches(Graph &graph, mlir::Value x, int64_t merge);

/// The submodels of a Qwen multimodal model. `declareText` gets a decoder of
/// its `text_config`.
std::vector<Submodel>
declareQwenMultimodal(Keys config, int64_t defaultMaxPositions,
                      function_ref<void(Decoder &, bool isTied)> declareText);

} // namespace qfuse

#endif // QFUSE_MODELS_TOWER_H
