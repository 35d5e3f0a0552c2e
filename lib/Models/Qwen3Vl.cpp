//===- Qwen3Vl.cpp - Qwen3-VL ---------------------------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

ModelPart qfuse::declareQwenVision(Keys config) {
  ModelPart part{"vision tower",
                 {{"", "model.visual."},
                  {"", "visual."},
                  {"", "vision_tower."},
                  {"", ""}}};
  int64_t hidden = config.dimension("hidden_size");
  int64_t width = config.dimension("intermediate_size");
  int64_t blocks = config.integer("depth", 1, kMaxRepeats);
  part.other("", {"patch_embed.proj"});
  part.layers.push_back({"pos_embed", LayerKind::Embedding,
                         config.dimension("num_position_embeddings"), hidden});
  for (int64_t index = 0; index < blocks; ++index) {
    std::string block = formatv("blocks.{0}.", index);
    part.linear(block + "attn.qkv", 3 * hidden, hidden, /*bias=*/true);
    part.linear(block + "attn.proj", hidden, hidden, /*bias=*/true);
    part.linear(block + "mlp.linear_fc1", width, hidden, /*bias=*/true);
    part.linear(block + "mlp.linear_fc2", hidden, width, /*bias=*/true);
    part.other(block, {"norm1", "norm2"});
  }

  int64_t side = config.integer("spatial_merge_size", 1, kMaxRepeats, 2);
  int64_t merged = side * side * hidden,
          output = config.dimension("out_hidden_size");
  auto addMerger = [&](const std::string &merger) {
    part.linear(merger + "linear_fc1", merged, merged, /*bias=*/true);
    part.linear(merger + "linear_fc2", output, merged, /*bias=*/true);
    part.other(merger, {"norm"});
  };
  addMerger("merger.");
  size_t taps =
      config.integers("deepstack_visual_indexes", 0, kMaxRepeats).size();
  for (size_t tap = 0; tap < taps; ++tap)
    addMerger(formatv("deepstack_merger_list.{0}.", tap));
  return part;
}

std::vector<ModelPart>
qfuse::declareQwenMultimodal(Keys config,
                             function_ref<ModelPart(Keys, bool)> declareText) {
  bool isNested = config.has("text_config");
  Keys text = isNested ? config.object("text_config") : config;
  bool isTied = config.boolean("tie_word_embeddings",
                               text.boolean("tie_word_embeddings", false));
  std::vector<ModelPart> parts = {declareText(text, isTied)};
  if (isNested) // The default becomes "model.language_model.".
    std::ranges::reverse(parts.front().spellings);
  if (config.has("vision_config"))
    parts.push_back(declareQwenVision(config.object("vision_config")));
  return parts;
}

std::vector<ModelPart> qfuse::declareQwen3Vl(Keys config) {
  return declareQwenMultimodal(std::move(config), [](Keys text, bool isTied) {
    ModelPart part = declareLlamaText(std::move(text), "qwen3", isTied);
    part.forward.reset(); // Its RoPE and its inputs are not Qwen3's.
    return part;
  });
}
