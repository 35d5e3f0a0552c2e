//===- Phi3.cpp - Phi-3 and Phi-4 -----------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

std::vector<Submodel> qfuse::declarePhi3(Keys config, const Storage &) {
  Decoder decoder(config, /*defaultMaxPositions=*/4096);
  decoder.epsilon.byDefault = 1e-5;
  decoder.rope.share = 1;
  decoder.reserve({"full_attn_mod", "interpolate_factor"});
  Decoder::Attention attention{.heads = decoder.readHeads(),
                               .readWindow = slideBy(config),
                               .names = {.joined = "qkv_proj"}};
  Decoder::Mlp mlp{.width = config.dimension("intermediate_size"),
                   .names = {"gate_up_proj", "gate_up_proj", "down_proj"}};
  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  decoder.forEachBlock([&](const std::string &block, int64_t) {
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    decoder.addResidual(block + "mlp", decoder.addMlp(block + "mlp.", mlp));
  });
  return {decoder.finish()};
}
