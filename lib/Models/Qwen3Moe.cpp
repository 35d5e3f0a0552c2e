//===- Qwen3Moe.cpp - Qwen3 with experts ----------------------------------===//

#include "qfuse/Models/Experts.h"

using namespace qfuse;

std::vector<Submodel> qfuse::declareQwen3Moe(Keys config,
                                             const Storage &storage) {
  Decoder decoder(config, /*defaultMaxPositions=*/32768);
  int64_t interval = config.integer("decoder_sparse_step", 1, kMaxRepeats, 1);
  std::vector<int64_t> dense =
      config.integers("mlp_only_layers", 0, kMaxRepeats);
  decoder.reserve({"intermediate_size"});

  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  addLlamaBlocks(
      decoder, "qwen3_moe", [&](const std::string &prefix, int64_t index) {
        if ((index + 1) % interval != 0 || llvm::is_contained(dense, index))
          return decoder.addMlp(prefix,
                                {config.dimension("intermediate_size")});
        return addQwenExperts(decoder, prefix, storage,
                              /*normalizesByDefault=*/false);
      });
  return {decoder.finish()};
}
