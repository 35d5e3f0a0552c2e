//===- Decoder.h - What transformer decoders share ------------------------===//

#ifndef QFUSE_MODELS_DECODER_H
#define QFUSE_MODELS_DECODER_H

#include "qfuse/Models/Architecture.h"

namespace qfuse {

/// Bounds the layers, heads or experts that a config may ask for.
constexpr int64_t kMaxRepeats = 1024;

/// Builds a language model's part, with Hugging Face's usual names.
struct Decoder {
  explicit Decoder(Keys config);

  struct Heads {
    int64_t queries, keyValues, size;
  };
  /// From the usual keys.
  Heads readHeads();

  /// The token embedding, the final norm and the head, which if tied is a
  /// module but no layer.
  void addEnds(bool isTied, StringRef embedding = "model.embed_tokens",
               StringRef head = "lm_head");

  /// Calls `body` with "model.layers.N." and N, after adding the two norms.
  void forEachBlock(function_ref<void(const std::string &, int64_t)> body,
                    ArrayRef<StringRef> norms = {"input_layernorm",
                                                 "post_attention_layernorm"});

  struct Attention {
    Heads heads;
    bool inputBias = false, outputBias = false, hasNorms = false;
    /// Whether q_proj also gives a gate for each value.
    bool isGated = false;
  };
  void addAttention(const std::string &block, const Attention &attention);
  void addMlp(const std::string &prefix, int64_t width, bool bias = false);

  Keys config;
  int64_t hidden, blocks;
  ModelPart part;
};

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
