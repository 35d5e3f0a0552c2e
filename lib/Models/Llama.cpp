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
    int64_t first = config.integer("max_window_layers", 0, INT32_MAX, 28);
    slides = isOn && (block >= first || type == "qwen3_moe");
    config.any("sliding_window");
  } else if (const Json *window = config.peek("sliding_window");
             window && type == "llama" &&
             (!config.boolean("use_sliding_window", true) ||
              (window->is_number() &&
               *window >= config.integer("max_position_embeddings", 1,
                                         INT32_MAX, 2048)))) {
    // A model that was converted to Llama may keep a window that never binds.
    config.provenance({"sliding_window", "use_sliding_window"});
  }

  SmallVector<StringRef> known = {"full_attention"};
  if (config.has("layer_types") && !isNull &&
      (type == "mistral" || config.boolean("use_sliding_window", false)))
    known.push_back("sliding_attention");
  if (auto types = readLayerTypes(config, blocks, known); !types.empty())
    slides = types[block] == "sliding_attention";
  if (!slides)
    return std::nullopt;
  return config.integer("sliding_window", 1, INT32_MAX, 4096);
}

void qfuse::addLlamaBlocks(Decoder &decoder, StringRef type,
                           MlpDeclarer addMlp) {
  Keys &config = decoder.config;
  bool bias = config.boolean("attention_bias", false);
  Decoder::Attention attention{
      .heads = decoder.readHeads(type == "qwen3" ? std::optional(128)
                                                 : std::nullopt),
      .inputBias = bias || type == "qwen2",
      .outputBias = bias && type != "qwen2",
      .hasNorms = type.starts_with("qwen3"),
      .isInterleaved = decoder.isGguf && !type.starts_with("qwen")};
  decoder.forEachBlock([&](const std::string &block, int64_t index) {
    attention.readWindow =
        std::bind_front(readWindow, config, type.str(), index, decoder.blocks);
    decoder.addResidual(block + "self_attn",
                        decoder.addAttention(block, attention));
    decoder.addResidual(
        block + "mlp",
        addMlp ? addMlp(block + "mlp.", index)
               : decoder.addMlp(block + "mlp.",
                                {config.dimension("intermediate_size"),
                                 config.boolean("mlp_bias", false)}));
  });
}

std::vector<Submodel> qfuse::declareLlama(Keys config, const Storage &) {
  std::string type = config.string("model_type");
  Decoder decoder(config, type == "llama"     ? 2048
                          : type == "mistral" ? 131072
                                              : 32768);
  decoder.addEnds(config.boolean("tie_word_embeddings", false));
  addLlamaBlocks(decoder, type);
  return {decoder.finish()};
}
