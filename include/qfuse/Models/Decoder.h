//===- Decoder.h - What transformer decoders share ------------------------===//
//
// Declaring a module returns the "step" that applies it, so each name and shape
// is written once. Steps run only if a forward pass is built, and only then
// read the keys that decide the mathematics: a key that we cannot honour does
// not keep anyone from compiling the layers.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_MODELS_DECODER_H
#define QFUSE_MODELS_DECODER_H

#include "qfuse/Models/Architecture.h"

namespace mlir {
class Value;
} // namespace mlir

namespace qfuse {

/// Bounds the layers, heads or experts that a config may ask for.
constexpr int64_t kMaxRepeats = 1024;

using Step = std::function<mlir::Value(Graph &, mlir::Value)>;

/// Builds a language model's part, with Hugging Face's usual names.
struct Decoder {
  explicit Decoder(Keys config);

  struct Heads {
    int64_t queries, keyValues, size;
  };
  /// From the usual keys. By default the heads add up to the hidden size.
  Heads readHeads(std::optional<int64_t> defaultSize = {});

  Step linear(const std::string &name, int64_t n, int64_t k, bool bias = false);
  /// Over each `size` columns.
  Step norm(const std::string &name, int64_t size);

  /// The token embedding, the final norm and the head, which if tied is a
  /// module but no layer.
  void addEnds(bool isTied, StringRef embedding = "model.embed_tokens",
               StringRef head = "lm_head");

  /// Calls `body` with "model.layers.N." and N, after adding the two norms.
  void forEachBlock(function_ref<void(const std::string &, int64_t)> body,
                    ArrayRef<StringRef> norms = {"input_layernorm",
                                                 "post_attention_layernorm"});
  /// Has the current block add `step` of its next norm to the hidden state.
  void addResidual(const std::string &name, Step step);

  struct Attention {
    Heads heads;
    bool inputBias = false, outputBias = false, hasNorms = false;
    /// Whether q_proj also gives a gate for each value.
    bool isGated = false;
    /// How many tokens each one sees, if not all.
    std::function<std::optional<int64_t>()> readWindow = {};
  };
  Step addAttention(const std::string &block, const Attention &attention);
  /// The names are those of the gate, up and down projections.
  Step addMlp(const std::string &prefix, int64_t width, bool bias = false,
              std::array<StringRef, 3> names = {"gate_proj", "up_proj",
                                                "down_proj"});

  /// The part, with a forward pass through the residuals.
  ModelPart finish(const Heads &heads, int64_t defaultMaxPositions);

  Keys config;
  int64_t hidden, blocks;
  ModelPart part;

private:
  struct Residual {
    int64_t block;
    std::string name;
    Step norm, step;
  };
  void buildForward(Graph &graph, const Heads &heads,
                    int64_t defaultMaxPositions,
                    const ForwardPass::Setting &setting);

  std::string embeddingName, headName;
  Step finalNorm;
  int64_t currentBlock = 0;
  /// Those that the current block has not used yet.
  std::vector<Step> pendingNorms;
  std::vector<Residual> residuals;
};

/// Rotates the queries and keys, and attends.
mlir::Value attend(Graph &graph, mlir::Value queries, mlir::Value keys,
                   mlir::Value values, int64_t headSize,
                   std::optional<int64_t> window = {});

/// Reads RoPE's keys, in their old form or their new.
mlir::Value buildRotation(Graph &graph, Keys config, int64_t headSize,
                          int64_t maxPositions);

/// Refuses or warns of the keys that building a forward pass has not read.
void checkUnreadKeys(Keys config, StringRef source, Log &log);

/// Qwen3-VL's, which Qwen3.5 shares.
ModelPart declareQwenVision(Keys config);

/// The parts of a Qwen multimodal model, whose `text_config` is read by
/// `declareText` with whether the head is tied.
std::vector<ModelPart>
declareQwenMultimodal(Keys config,
                      function_ref<ModelPart(Keys, bool)> declareText);

/// A Llama-like language model of this `model_type`.
ModelPart declareLlamaText(Keys config, StringRef type, bool isTied);

} // namespace qfuse

#endif // QFUSE_MODELS_DECODER_H
