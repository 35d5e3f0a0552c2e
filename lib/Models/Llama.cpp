//===- Llama.cpp - Llama, Mistral, Qwen2 and Qwen3 ------------------------===//

#include "qfuse/Models/Decoder.h"

using namespace qfuse;

/// An absent `sliding_window` is 4096, and a null one is none.
static std::optional<int64_t> readWindow(Keys config, StringRef type,
                                         int64_t block, int64_t blocks) {
  bool isNull =
      config.json().contains("sliding_window") && !config.has("sliding_window");
  bool slides = type == "mistral" && !isNull;
  if (type.starts_with("qwen")) {
    bool isOn = config.boolean("use_sliding_window", false) && !isNull;
    slides =
        block >= config.integer("max_window_layers", 0, INT32_MAX, 28) && isOn;
    config.any("sliding_window");
  }

  std::vector<std::string> kinds = config.strings("layer_types");
  if (!kinds.empty() && std::ssize(kinds) != blocks) {
    config.reject("layer_types", "must have one entry for each layer");
  } else if (!kinds.empty()) {
    bool isListed = kinds[block] == "sliding_attention";
    bool canSlide = !isNull && (type == "mistral" ||
                                config.boolean("use_sliding_window", false));
    if (isListed ? !canSlide : kinds[block] != "full_attention")
      config.reject("layer_types",
                    "has \"" + kinds[block] +
                        "\", which this model has no settings for");
    slides = isListed;
  }
  if (!slides)
    return std::nullopt;
  return config.integer("sliding_window", 1, INT32_MAX, 4096);
}

ModelPart qfuse::declareLlamaText(Keys config, StringRef type, bool isTied) {
  Decoder decoder(config);
  bool bias = config.boolean("attention_bias", false),
       isQwen3 = type == "qwen3";
  Decoder::Attention attention{
      .heads = decoder.readHeads(isQwen3 ? std::optional(128) : std::nullopt),
      .inputBias = bias || type == "qwen2",
      .outputBias = bias && type != "qwen2",
      .hasNorms = isQwen3};
  int64_t width = config.dimension("intermediate_size");
  bool mlpBias = config.boolean("mlp_bias", false);

  decoder.addEnds(isTied);
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    attention.readWindow =
        std::bind_front(readWindow, config, type.str(), index, decoder.blocks);
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    decoder.addResidual(block + "mlp",
                        decoder.addMlp(block + "mlp.", width, mlpBias));
  });
  return decoder.finish(attention.heads, type == "llama"     ? 2048
                                         : type == "mistral" ? 131072
                                                             : 32768);
}

std::vector<ModelPart> qfuse::declareLlama(Keys config) {
  return {declareLlamaText(config, config.string("model_type"),
                           config.boolean("tie_word_embeddings", false))};
}
