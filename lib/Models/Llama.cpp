//===- Llama.cpp - Llama, Mistral, Qwen2 and Qwen3 ------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

ModelPart qfuse::declareLlamaText(Keys config, StringRef type, bool isTied) {
  Decoder decoder(config);
  bool bias = config.boolean("attention_bias", false);
  Decoder::Attention attention{.heads = decoder.readHeads(),
                               .inputBias = bias || type == "qwen2",
                               .outputBias = bias && type != "qwen2",
                               .hasNorms = type == "qwen3"};
  int64_t width = config.dimension("intermediate_size");
  bool mlpBias = config.boolean("mlp_bias", false);

  decoder.addEnds(isTied);
  decoder.forEachBlock([&](const std::string &block, int64_t) {
    decoder.addAttention(block, attention);
    decoder.addMlp(block + "mlp.", width, mlpBias);
  });
  return decoder.part;
}

std::vector<ModelPart> qfuse::declareLlama(Keys config) {
  return {declareLlamaText(config, config.string("model_type"),
                           config.boolean("tie_word_embeddings", false))};
}
