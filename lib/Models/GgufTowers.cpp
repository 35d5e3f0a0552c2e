//===- GgufTowers.cpp - The config that a tower's GGUF keys amount to -----===//

#include "qfuse/Models/GgufConfig.h"

using namespace qfuse;

namespace {
/// Writes a `vision_config`, and the keys that belong beside it.
struct TowerWriter {
  Json get(const Twine &key) const {
    return restoreDecimal(
        checkpoint.metadata->value(("clip." + key).str(), SortedJson()));
  }
  /// From the keys under "clip.vision.".
  void rename(ArrayRef<Renaming> keys) {
    for (auto [from, to] : keys)
      if (Json value = get("vision." + from); !value.is_null())
        tower[to.str()] = value;
  }
  bool has(const std::string &name) const {
    return checkpoint.find("v." + name) != nullptr;
  }
  /// One size of a tensor; 0 if it has no such axis.
  int64_t measure(const std::string &name, size_t axis) const {
    const Tensor *tensor = checkpoint.find("v." + name);
    return tensor && axis < tensor->shape.size() ? tensor->shape[axis] : 0;
  }
  int64_t getMerge(int64_t byDefault) const {
    int64_t side = ConfigWriter::countOf(get("vision.projector.scale_factor"));
    return side != 0 ? side : byDefault;
  }

  const Checkpoint &checkpoint;
  Json &config;
  Json tower = {{kLayoutKey, "gguf"}};
};
} // namespace

static constexpr Renaming kPlainTowerKeys[] = {
    {"block_count", "num_hidden_layers"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.layer_norm_epsilon", "layer_norm_eps"},
    {"image_size", "image_size"}};

static void putQwenTower(TowerWriter &w) {
  w.rename({{"block_count", "depth"},
            {"attention.head_count", "num_heads"},
            {"projection_dim", "out_hidden_size"},
            {"spatial_merge_size", "spatial_merge_size"}});
  w.tower["num_position_embeddings"] = w.measure("position_embd.weight", 0);
  Json taps = w.get("vision.is_deepstack_layers");
  for (auto [block, isTap] : llvm::enumerate(taps))
    if (isTap == true)
      w.tower["deepstack_visual_indexes"].push_back(block);
}

/// Only its tensors tell which norms and biases an InternViT has.
static void putInternTower(TowerWriter &w) {
  w.rename(kPlainTowerKeys);
  w.tower["norm_type"] = w.has("blk.0.ln1.bias") ? "layer_norm" : "rms_norm";
  w.tower["qkv_bias"] = w.has("blk.0.attn_q.bias");
  w.tower["qk_normalization"] = w.has("blk.0.attn_q_norm.weight");
  w.tower["hidden_act"] = w.get("use_silu") == true ? "silu" : "gelu";
  w.config = {{"model_type", "internvl_chat"},
              {"ps_version", "v2"},
              {"downsample_ratio", 1 / double(w.getMerge(1))},
              {"llm_config", w.config}};
}

static void putSigLip(TowerWriter &w) {
  w.rename(kPlainTowerKeys);
  int64_t merge = w.getMerge(4);
  w.config["mm_tokens_per_image"] =
      w.measure("position_embd.weight", 0) / (merge * merge);
}

/// The file does not say whether an image's tokens see each other. They do but
/// in the small models, which are those with embeddings for each block.
static void putGemma4Tower(TowerWriter &w) {
  w.rename({{"block_count", "num_hidden_layers"},
            {"attention.head_count", "num_attention_heads"},
            {"attention.layer_norm_epsilon", "rms_norm_eps"}});
  w.tower.update(
      {{"head_dim", w.measure("blk.0.attn_q_norm.weight", 0)},
       {"position_embedding_size", w.measure("position_embd.weight", 1)},
       {"pooling_kernel_size", w.getMerge(3)},
       {"use_clipped_linears", w.has("blk.0.attn_q_input_min")},
       {"standardize", w.has("std_bias")}});
  if (w.config.value("hidden_size_per_layer_input", Json()) == 0)
    w.config["use_bidirectional_attention"] = "vision";
}

Error qfuse::addGgufTower(const Checkpoint &checkpoint, Json &config) {
  static constexpr struct {
    /// `models` starts the `model_type` of those that it serves.
    StringRef projector, models;
    void (*put)(TowerWriter &);
  } kTowers[] = {{"gemma3", "gemma3", putSigLip},
                 {"gemma4v", "gemma4", putGemma4Tower},
                 {"internvl", "llama", putInternTower},
                 {"internvl", "qwen2", putInternTower},
                 {"internvl", "qwen3", putInternTower},
                 {"qwen3vl_merger", "qwen3_vl", putQwenTower},
                 {"qwen3vl_merger", "qwen3_5", putQwenTower}};
  TowerWriter writer{checkpoint, config};
  Json type = writer.get("projector_type");
  if (type.is_null()) // Such a file also has a tower for audio.
    type = writer.get("vision.projector_type");
  std::string text = getArchitectureName(config);
  const auto *found = llvm::find_if(kTowers, [&](const auto &tower) {
    return type == tower.projector.str() &&
           (tower.put == putInternTower ? text == tower.models
                                        : text.starts_with(tower.models));
  });
  if (found == std::end(kTowers))
    return fail("{0}: qfuse knows no tower of the type {1} for a model of the "
                "type \"{2}\"",
                checkpoint.path, excerpt(type), text);
  if (Json width = writer.get("vision.projection_dim");
      width != config.value("hidden_size", Json()))
    return fail("{0}: the tower of --mmproj is another model's, which has a "
                "hidden size of {1}",
                checkpoint.path, excerpt(width));
  writer.rename({{"embedding_length", "hidden_size"},
                 {"feed_forward_length", "intermediate_size"},
                 {"patch_size", "patch_size"}});
  found->put(writer);
  config["vision_config"] = writer.tower;
  return Error::success();
}
