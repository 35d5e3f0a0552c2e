//===- InternLm2.cpp - InternLM2, alone and in InternVL -------------------===//

#include "qfuse/Models/Decoder.h"

#include "qfuse/Models/Graph.h"

using namespace qfuse;
using mlir::Value;

/// For each head of keys, `wqkv` has its queries, then it, then its values.
static Step addAttention(Decoder &decoder, const std::string &prefix,
                         Decoder::Heads heads, bool bias) {
  int64_t size = heads.size, queries = heads.queries / heads.keyValues * size,
          period = queries + 2 * size;
  Step input = decoder.linear(prefix + "wqkv", heads.keyValues * period,
                              decoder.hidden, bias);
  Step output =
      decoder.linear(prefix + "wo", decoder.hidden, heads.queries * size, bias);
  return [=](Graph &graph, Value x) {
    Value all = input(graph, x), q = graph.columns(all, 0, queries, period);
    Value k = graph.columns(all, queries, size, period);
    Value v = graph.columns(all, queries + size, size, period);
    return output(graph, attend(graph, q, k, v, size));
  };
}

std::vector<ModelPart> qfuse::declareInternLm2(Keys config) {
  Decoder decoder(config);
  Decoder::Heads heads = decoder.readHeads();
  int64_t width = config.dimension("intermediate_size");
  bool bias = config.boolean("bias", true);
  decoder.addEnds(config.boolean("tie_word_embeddings", false),
                  "model.tok_embeddings", "output");
  auto addBlock = [&](const std::string &block, int64_t) {
    decoder.addResidual(
        block + "attention",
        addAttention(decoder, block + "attention.", heads, bias));
    decoder.addResidual(block + "feed_forward",
                        decoder.addMlp(block + "feed_forward.", width,
                                       /*bias=*/false, {"w1", "w3", "w2"}));
  };
  decoder.forEachBlock(addBlock, {"attention_norm", "ffn_norm"});
  return {decoder.finish(heads, /*defaultMaxPositions=*/2048)};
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
