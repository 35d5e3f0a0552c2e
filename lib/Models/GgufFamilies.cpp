//===- GgufFamilies.cpp - What each family's GGUF keys imply --------------===//
//
// Where a file does not say, these assume what llama.cpp does.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Models/GgufConfig.h"

using namespace qfuse;

/// A key may have one value for all decoder blocks, or a list of them.
static Json pick(const Json &list, int64_t block) {
  return list.is_array() && block < std::ssize(list) ? list[block] : list;
}

/// Any other function is left for the forward pass to refuse.
static void takeSigmoid(ConfigWriter &w) {
  if (constexpr int kSigmoid = 2;
      w.left.value("expert_gating_func", Json()) == kSigmoid)
    w.take("expert_gating_func");
}

/// Sliding blocks have their own heads and theta, and turn whole heads. Its
/// lists also cover the prediction heads.
static void putStep35(ConfigWriter &w) {
  Json slides = w.take("attention.sliding_window_pattern");
  w.putLayerTypes(slides, "sliding_attention", w.blocks);
  Json heads = w.take("attention.head_count"), theta = w.take("rope.freq_base"),
       shared = w.take("attention.head_count_kv"),
       own = w.take("rope.freq_base_swa");
  w.take("leading_dense_block_count"); // It does not tell of the heads.
  for (int64_t block : llvm::seq(std::min(w.blocks, kMaxRepeats))) {
    bool isSliding = pick(slides, block) == true;
    std::string owner = isSliding ? "/attention_other_setting" : "";
    w.put(owner + "/num_attention_heads", pick(heads, block));
    w.put(owner + "/num_attention_groups", pick(shared, block));
    w.config["rope_theta"].push_back(isSliding && !own.is_null() ? own : theta);
    w.config["partial_rotary_factors"].push_back(isSliding ? 1 : 0.5);
    w.config["mlp_layer_types"].push_back(
        w.has(block, "ffn_gate_inp.weight") ? "sparse" : "dense");
  }
  w.config["yarn_only_types"] = Json::array({"full_attention"});
  w.config["moe_router_scaling_factor"] = 1;
  w.config["norm_expert_weight"] = false;
  static constexpr Renaming kOwnKeys[] = {
      {"attention.sliding_window", "/sliding_window"},
      {"expert_shared_feed_forward_length", "/share_expert_dim"},
      {"expert_weights_scale", "/moe_router_scaling_factor"},
      {"expert_weights_norm", "/norm_expert_weight"},
      {"moe_every_n_layers", "/moe_every_n_layer"},
      {"swiglu_clamp_exp", "/swiglu_limits"},
      {"swiglu_clamp_shexp", "/swiglu_limits_shared"}};
  for (auto [from, to] : kOwnKeys)
    w.put(to.str(), w.take(from));
  takeSigmoid(w);
}

static void putQwenExperts(ConfigWriter &w) {
  w.config["norm_topk_prob"] = true;
}

/// The file has no scale for the scores. Only the 27B, of 62 blocks, does not
/// use its heads' size.
static void putGemma3(ConfigWriter &w) {
  int64_t heads = ConfigWriter::countOf(w.left["attention.head_count"]);
  w.put("/query_pre_attn_scalar",
        w.blocks == 62 && heads != 0
            ? Json(ConfigWriter::countOf(w.left["embedding_length"]) / heads)
            : w.left.value("attention.key_length", Json()));
  if (!w.left.contains("attention.sliding_window"))
    w.config["sliding_window_pattern"] = 1;
}

/// Only the tensors tell whether the keys also give the values.
static void putGemma4(ConfigWriter &w) {
  Json slides = w.take("attention.sliding_window_pattern"),
       heads = w.take("attention.head_count_kv");
  Json widths = w.take("feed_forward_length"),
       size = w.take("attention.key_length");
  w.putLayerTypes(slides, "sliding_attention", w.blocks);
  w.put("/head_dim", w.take("attention.key_length_swa"));
  w.put("/intermediate_size", pick(widths, 0));
  w.config["use_double_wide_mlp"] =
      pick(widths, 0) != pick(widths, w.blocks - 1);
  w.config["enable_moe_block"] = w.has(0, "ffn_gate_inp.weight");
  for (int64_t block : llvm::seq(std::min(w.blocks, kMaxRepeats))) {
    if (pick(slides, block) == true) {
      w.put("/num_key_value_heads", pick(heads, block));
      continue;
    }
    w.config["per_layer_config"][std::to_string(block)] = {
        {"head_dim", size}, {"num_key_value_heads", pick(heads, block)}};
    if (w.has(block, "attn_k.weight") && !w.has(block, "attn_v.weight"))
      w.config["attention_k_eq_v"] = true;
  }
  // They restate the heads' sizes.
  for (StringRef key : {"attention.value_length", "attention.value_length_swa",
                        "rope.dimension_count", "rope.dimension_count_swa"})
    w.take(key);
}

/// Older files lack the key for truncating, and sliding blocks have the same
/// theta.
static void putGptOss(ConfigWriter &w) {
  w.put("/rope_scaling/truncate", false);
  w.take("expert_feed_forward_length");
  w.take("rope.freq_base_swa");
}

/// The converter leaves out what is 1 or false.
static void putDeepSeekExperts(ConfigWriter &w) {
  w.config.update({{"n_group", 1},
                   {"topk_group", 1},
                   {"norm_topk_prob", false},
                   {"routed_scaling_factor", 1}});
  takeSigmoid(w);
}

/// YaRN's `mscale` is not stored, and equals `mscale_all_dim` in all known
/// models.
static void putTemperature(ConfigWriter &w, double unit) {
  if (Json factor = w.take("rope.scaling.yarn_log_multiplier");
      factor.is_number())
    for (const char *key :
         {"/rope_scaling/mscale", "/rope_scaling/mscale_all_dim"})
      w.put(key, factor.get<double>() / unit);
}

/// Newer files give the cache's sizes as the usual ones, and the heads' apart.
static void putDeepSeek(ConfigWriter &w) {
  putDeepSeekExperts(w);
  putTemperature(w, 0.1);
  auto takeSize = [&](const std::string &key) {
    Json usual = w.take(key), own = w.take(key + "_mla");
    return ConfigWriter::countOf(own.is_null() ? usual : own);
  };
  int64_t turned = ConfigWriter::countOf(w.take("rope.dimension_count"));
  w.config.update(
      {{"q_lora_rank", 0},
       {"qk_rope_head_dim", turned},
       {"qk_nope_head_dim", takeSize("attention.key_length") - turned},
       {"v_head_dim", takeSize("attention.value_length")}});
}

static void putGlm4Moe(ConfigWriter &w) {
  putDeepSeekExperts(w);
  w.config["use_qk_norm"] = w.has(0, "attn_q_norm.weight");
}

/// A convolution's block has no heads of keys.
static void putLfm2(ConfigWriter &w) {
  Json heads = w.take("attention.head_count_kv"), convolves;
  for (int64_t block : llvm::seq(std::min(w.blocks, kMaxRepeats))) {
    convolves.push_back(pick(heads, block) == 0);
    if (convolves.back() == false)
      w.put("/num_key_value_heads", pick(heads, block));
  }
  w.putLayerTypes(convolves, "conv", w.blocks);
  w.config["block_auto_adjust_ff_dim"] = false;
}

static void putSmolLm3(ConfigWriter &w) {
  for (const Json &turns : w.take("attention.rope_pattern"))
    w.config["no_rope_layers"].push_back(turns == true ? 1 : 0);
}

static constexpr GgufFamily kGgufFamilies[] = {
    {"deepseek2", "deepseek_v3", putDeepSeek},
    {"gemma3", "gemma3_text", putGemma3},
    {"gemma4", "gemma4_text", putGemma4},
    {"glm4moe", "glm4_moe", putGlm4Moe},
    {"gpt-oss", "gpt_oss", putGptOss},
    {"internlm2", "llama"},
    {"lfm2", "lfm2", putLfm2},
    {"mistral3", "ministral3", [](ConfigWriter &w) { putTemperature(w, 1); }},
    {"qwen35", "qwen3_5_text"},
    {"qwen35moe", "qwen3_5_moe_text"},
    {"qwen3moe", "qwen3_moe", putQwenExperts},
    {"qwen3next", "qwen3_next"},
    {"qwen3vl", "qwen3_vl_text"},
    {"qwen3vlmoe", "qwen3_vl_moe_text"},
    {"smollm3", "smollm3", putSmolLm3},
    {"step35", "step3p5", putStep35}};

GgufFamily qfuse::findGgufFamily(StringRef name) {
  const auto *found = std::ranges::find(kGgufFamilies, name, &GgufFamily::name);
  return found == std::end(kGgufFamilies) ? GgufFamily{name, name} : *found;
}
