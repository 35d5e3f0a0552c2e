//===- Qwen3Moe.cpp - Qwen3 with experts ----------------------------------===//

#include "qfuse/Models/Experts.h"

using namespace qfuse;

Step qfuse::addQwenExperts(Decoder &decoder, const std::string &prefix,
                           const Storage &storage, bool normalizesByDefault) {
  Keys config = decoder.config;
  decoder.reserve({"norm_topk_prob", "intermediate_size"});
  return addSoftmaxExperts(
      decoder, prefix + "gate", /*bias=*/false,
      Experts(decoder, prefix, storage, readExpertCount(config),
              config.dimension("moe_intermediate_size")),
      [=]() mutable {
        return config.boolean("norm_topk_prob", normalizesByDefault);
      });
}

bool qfuse::hasQwenExperts(Keys config, int64_t block) {
  int64_t interval = config.integer("decoder_sparse_step", 1, kMaxRepeats, 1);
  return !llvm::is_contained(config.integers("mlp_only_layers", 0, kMaxRepeats),
                             block) &&
         (block + 1) % interval == 0;
}

void qfuse::addQwen3MoeBlocks(Decoder &decoder, const Storage &storage,
                              bool normalizesByDefault) {
  addLlamaBlocks(
      decoder, "qwen3_moe", [&](const std::string &prefix, int64_t index) {
        return hasQwenExperts(decoder.config, index)
                   ? addQwenExperts(decoder, prefix, storage,
                                    normalizesByDefault)
                   : decoder.addMlp(prefix, {decoder.config.dimension(
                                                "intermediate_size")});
      });
}

std::vector<Submodel> qfuse::declareQwen3Moe(Keys config,
                                             const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/32768);
  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  addQwen3MoeBlocks(decoder, storage, /*normalizesByDefault=*/false);
  return {decoder.finish()};
}
