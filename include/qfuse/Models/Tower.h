//===- Tower.h - What vision transformers share ---------------------------===//

#ifndef QFUSE_MODELS_TOWER_H
#define QFUSE_MODELS_TOWER_H

#include "qfuse/Models/Decoder.h"

namespace qfuse {

/// Builds a vision tower's part.
struct Tower : PartBuilder {
  Tower(Keys config, SmallVector<Spelling> spellings);

  /// Declares the convolution, over squares of pixels and, if it is one for
  /// videos, so many `frames`. Its step takes the graph's pixels.
  Step addPatches(const std::string &name, int64_t size,
                  std::optional<int64_t> frames = {});

  struct Attention {
    /// The config's key for their number.
    StringRef headsKey;
    bool inputBias = true;
    /// Of the whole rows.
    Step queryNorm = {}, keyNorm = {};
    /// Turns by rows and columns, if it is given the head size.
    std::function<mlir::Value(Graph &, int64_t)> buildRotation = {};
  };
  /// Of `qkv` and `proj`.
  Step addAttention(const std::string &prefix, const Attention &attention);
  /// Two layers, with what `readKind` gives between them.
  Step addMlp(std::array<std::string, 2> names, int64_t input, int64_t width,
              int64_t output, const std::function<Combiner()> &readKind);

  int64_t hidden, patchSize = 0;
};

/// Adds to each patch its place in a table of `side` x `side`, which has one
/// more entry first for a class token.
mlir::Value addPositions(Graph &graph, mlir::Value x, mlir::Value table,
                         int64_t side, bool hasClassToken);

/// The parts of a Qwen multimodal model. `declareText` gets a decoder of its
/// `text_config`.
std::vector<ModelPart>
declareQwenMultimodal(Keys config, int64_t defaultMaxPositions,
                      function_ref<void(Decoder &, bool isTied)> declareText);

} // namespace qfuse

#endif // QFUSE_MODELS_TOWER_H
