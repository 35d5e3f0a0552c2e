//===- Qwen35.cpp - Qwen3.5 -----------------------------------------------===//
//
// Most blocks mix tokens with a gated delta net; every few use gated attention.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

static void addDeltaNet(Decoder &decoder, const std::string &prefix) {
  Keys &config = decoder.config;
  int64_t heads = config.integer("linear_num_value_heads", 1, kMaxRepeats);
  int64_t values = heads * config.dimension("linear_value_head_dim");
  int64_t keys = config.integer("linear_num_key_heads", 1, kMaxRepeats) *
                 config.dimension("linear_key_head_dim");
  ModelPart &part = decoder.part;
  part.linear(prefix + "in_proj_qkv", 2 * keys + values, decoder.hidden);
  part.linear(prefix + "in_proj_z", values, decoder.hidden);
  part.linear(prefix + "in_proj_a", heads, decoder.hidden);
  part.linear(prefix + "in_proj_b", heads, decoder.hidden);
  part.linear(prefix + "out_proj", decoder.hidden, values);
  part.other(prefix, {"conv1d", "norm"});
}

static ModelPart declareText(Keys config, bool isTied) {
  Decoder decoder(config);
  bool bias = config.boolean("attention_bias", false);
  Decoder::Attention attention{.heads = decoder.readHeads(),
                               .inputBias = bias,
                               .outputBias = bias,
                               .hasNorms = true,
                               .isGated =
                                   config.boolean("attn_output_gate", true)};
  int64_t width = config.dimension("intermediate_size");
  int64_t interval =
      config.integer("full_attention_interval", 1, kMaxRepeats, 4);
  std::vector<std::string> types = config.strings("layer_types");

  decoder.addEnds(isTied);
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    if (index < std::ssize(types) ? types[index] == "full_attention"
                                  : (index + 1) % interval == 0)
      decoder.addAttention(block, attention);
    else
      addDeltaNet(decoder, block + "linear_attn.");
    decoder.addMlp(block + "mlp.", width);
  });
  return decoder.part;
}

std::vector<ModelPart> qfuse::declareQwen35(Keys config) {
  return declareQwenMultimodal(std::move(config), declareText);
}
