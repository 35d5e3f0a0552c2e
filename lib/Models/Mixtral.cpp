//===- Mixtral.cpp - Mixtral ----------------------------------------------===//

#include "qfuse/Models/Experts.h"

using namespace qfuse;

std::vector<Submodel> qfuse::declareMixtral(Keys config,
                                            const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/131072);
  decoder.epsilon.byDefault = 1e-5;
  decoder.rope.defaultTheta = 1e6;
  decoder.reserve({"router_jitter_noise"});
  Decoder::Attention attention{.heads = decoder.readHeads(),
                               .isInterleaved = decoder.isGguf,
                               .readWindow = slideBy(config)};
  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  decoder.forEachBlock([&](const std::string &block, int64_t) {
    // transformers 5 has the usual names, unless it saves the original ones.
    bool isRenamed =
        storage.hasTensorUnder(decoder.submodel, block + "mlp.gate");
    std::string name = block + (isRenamed ? "mlp" : "block_sparse_moe");
    ExpertForm form;
    if (!storage.hasTensorUnder(decoder.submodel, name + ".experts.0.up_proj"))
      form.names = {"w1", "w3", "w2"};
    Experts experts(decoder, name + ".", storage, readExpertCount(config),
                    config.dimension("intermediate_size"), form);
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    decoder.addResidual(name, addSoftmaxExperts(decoder, name + ".gate",
                                                /*bias=*/false, experts));
  });
  return {decoder.finish()};
}
