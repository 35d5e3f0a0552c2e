//===- SmolLm3.cpp - SmolLM3 ----------------------------------------------===//
//
// Llama, but every few decoder blocks have no RoPE, and only those may slide.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

std::vector<Submodel> qfuse::declareSmolLm3(Keys config, const Storage &) {
  Decoder decoder(config, /*defaultMaxPositions=*/32768);
  decoder.rope.defaultTheta = 2e6;
  decoder.reserve({"sliding_window"});
  // Despite its name, the list has a 1 for each decoder block with RoPE.
  std::vector<int64_t> turns = config.integers("no_rope_layers", 0, 1);
  int64_t interval =
      config.integer("no_rope_layer_interval", 1, kMaxRepeats, 4);
  if (!turns.empty() && std::ssize(turns) < decoder.blocks)
    config.reject("no_rope_layers", "must have one entry for each layer");
  std::vector<std::string> types = readLayerTypes(
      config, decoder.blocks, {"full_attention", "sliding_attention"});
  bool bias = config.boolean("attention_bias", false),
       maySlide = config.boolean("use_sliding_window", false);
  Decoder::Attention attention{.heads = decoder.readHeads(),
                               .inputBias = bias,
                               .outputBias = bias,
                               .isInterleaved = decoder.isGguf};
  Decoder::Mlp mlp{config.dimension("intermediate_size"),
                   config.boolean("mlp_bias", false)};
  decoder.addEnds(config.boolean("tie_word_embeddings", true));
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    attention.hasRope = index < std::ssize(turns) ? turns[index] != 0
                                                  : (index + 1) % interval != 0;
    bool slides = types.empty() ? !attention.hasRope
                                : types[index] == "sliding_attention";
    attention.readWindow = maySlide && slides ? slideBy(config) : ReadWindow();
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    decoder.addResidual(block + "mlp", decoder.addMlp(block + "mlp.", mlp));
  });
  return {decoder.finish()};
}
