//===- Granite.cpp - Granite ----------------------------------------------===//
//
// Llama, with a factor on the embeddings, the scores, each branch and the
// logits.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;
using mlir::Value;

std::vector<Submodel> qfuse::declareGranite(Keys config, const Storage &) {
  Decoder decoder(config, /*defaultMaxPositions=*/2048);
  auto scaleBy = [&](StringRef key, double power = 1) -> Step {
    decoder.reserve({key});
    return [=](Graph &graph, Value x) mutable {
      return graph.scale(x, std::pow(config.real(key, 1), power));
    };
  };
  decoder.afterEmbedding = scaleBy("embedding_multiplier");
  decoder.afterHead = scaleBy("logits_scaling", -1);
  Step shrink = scaleBy("residual_multiplier");
  bool bias = config.boolean("attention_bias", false);
  Decoder::Attention attention{.heads = decoder.readHeads(),
                               .inputBias = bias,
                               .outputBias = bias,
                               .isInterleaved = decoder.isGguf,
                               .readScale = [=]() mutable {
                                 return config.real("attention_multiplier", 1);
                               }};
  Decoder::Mlp mlp{config.dimension("intermediate_size"),
                   config.boolean("mlp_bias", false)};
  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  decoder.forEachBlock([&](const std::string &block, int64_t) {
    decoder.addResidual(
        block + "self_attn",
        chain({decoder.addAttention(block, attention), shrink}));
    decoder.addResidual(block + "mlp",
                        chain({decoder.addMlp(block + "mlp.", mlp), shrink}));
  });
  return {decoder.finish()};
}
