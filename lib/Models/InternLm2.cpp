//===- InternLm2.cpp - InternLM2, alone and in InternVL -------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

std::vector<ModelPart> qfuse::declareInternLm2(Keys config) {
  Decoder decoder(config);
  Decoder::Heads heads = decoder.readHeads();
  int64_t hidden = decoder.hidden,
          width = config.dimension("intermediate_size");
  bool bias = config.boolean("bias", true);

  ModelPart &part = decoder.part;
  decoder.addEnds(config.boolean("tie_word_embeddings", false),
                  "model.tok_embeddings", "output");
  auto addBlock = [&](const std::string &block, int64_t) {
    part.linear(block + "attention.wqkv",
                (heads.queries + 2 * heads.keyValues) * heads.size, hidden,
                bias);
    part.linear(block + "attention.wo", hidden, heads.queries * heads.size,
                bias);
    part.linear(block + "feed_forward.w1", width, hidden);
    part.linear(block + "feed_forward.w3", width, hidden);
    part.linear(block + "feed_forward.w2", hidden, width);
  };
  decoder.forEachBlock(addBlock, {"attention_norm", "ffn_norm"});
  return {part};
}

/// InternViT, and the projector from 2 x 2 of its patches to one token.
static ModelPart declareVision(Keys config, int64_t textHidden) {
  ModelPart part{"vision tower", {{"", ""}}};
  int64_t hidden = config.dimension("hidden_size");
  int64_t width = config.dimension("intermediate_size");
  int64_t blocks = config.integer("num_hidden_layers", 1, kMaxRepeats);
  bool qkvBias = config.boolean("qkv_bias", false);
  for (int64_t index = 0; index < blocks; ++index) {
    std::string block = formatv("vision_model.encoder.layers.{0}.", index);
    part.linear(block + "attn.qkv", 3 * hidden, hidden, qkvBias);
    part.linear(block + "attn.proj", hidden, hidden, /*bias=*/true);
    part.linear(block + "mlp.fc1", width, hidden, /*bias=*/true);
    part.linear(block + "mlp.fc2", hidden, width, /*bias=*/true);
    part.other(block, {"norm1", "norm2"});
  }
  part.other("", {"vision_model.embeddings.patch_embedding", "mlp1.0"});
  part.linear("mlp1.1", textHidden, 4 * hidden, /*bias=*/true);
  part.linear("mlp1.3", textHidden, textHidden, /*bias=*/true);
  return part;
}

std::vector<ModelPart> qfuse::declareInternVl(Keys config) {
  Keys text = config.object("llm_config");
  std::string type = text.refuseOtherThan(
      "model_type", {"internlm2", "llama", "qwen2", "qwen3"});
  std::vector<ModelPart> parts =
      type == "internlm2" ? declareInternLm2(text) : declareLlama(text);
  parts.front().spellings = {{"", "language_model."}, {"", ""}};
  if (config.has("vision_config"))
    parts.push_back(declareVision(config.object("vision_config"),
                                  text.dimension("hidden_size")));
  return parts;
}
