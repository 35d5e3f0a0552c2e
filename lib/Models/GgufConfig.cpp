//===- GgufConfig.cpp - The config that a GGUF file's keys amount to ------===//

#include "qfuse/Models/SubmodelBuilder.h"

#include "qfuse/Checkpoint/StopTokens.h"

#include <charconv>

using namespace qfuse;

using Renaming = std::pair<StringRef, StringRef>;

static constexpr Renaming kModelTypes[] = {{"internlm2", "llama"},
                                           {"qwen3moe", "qwen3_moe"},
                                           {"qwen3vl", "qwen3_vl_text"},
                                           {"qwen35", "qwen3_5_text"},
                                           {"qwen35moe", "qwen3_5_moe_text"},
                                           {"step35", "step3p5"}};

/// An architecture's keys, less its name. Those that are in neither list go
/// into the config as they are, where a forward pass refuses them or warns.
static constexpr Renaming kGgufKeys[] = {
    {"context_length", "/max_position_embeddings"},
    {"embedding_length", "/hidden_size"},
    {"feed_forward_length", "/intermediate_size"},
    {"attention.head_count", "/num_attention_heads"},
    {"attention.head_count_kv", "/num_key_value_heads"},
    {"attention.key_length", "/head_dim"},
    {"attention.causal", "/is_causal"},
    {"attention.layer_norm_rms_epsilon", "/rms_norm_eps"},
    {"rope.freq_base", "/rope_theta"},
    {"rope.scaling.type", "/rope_scaling/rope_type"},
    {"rope.scaling.factor", "/rope_scaling/factor"},
    {"rope.scaling.original_context_length",
     "/rope_scaling/original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "/rope_scaling/attention_factor"},
    {"rope.scaling.yarn_beta_fast", "/rope_scaling/beta_fast"},
    {"rope.scaling.yarn_beta_slow", "/rope_scaling/beta_slow"},
    {"rope.scaling.yarn_truncate", "/rope_scaling/truncate"},
    {"rope.dimension_sections", "/rope_scaling/mrope_section"},
    {"expert_count", "/num_local_experts"},
    {"expert_used_count", "/num_experts_per_tok"},
    {"expert_feed_forward_length", "/moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "/shared_expert_intermediate_size"},
    {"full_attention_interval", "/full_attention_interval"},
    {"ssm.conv_kernel", "/linear_conv_kernel_dim"},
    {"ssm.state_size", "/linear_key_head_dim"},
    {"ssm.group_count", "/linear_num_key_heads"},
    {"ssm.time_step_rank", "/linear_num_value_heads"}};
static constexpr StringRef kIdleGgufKeys[] = {
    "vocab_size", "n_deepstack_layers", "pooling_type",
    "rope.scaling.finetuned"};

namespace {
/// Takes each key out of `left` as it goes into `config`.
struct ConfigWriter {
  Json take(StringRef key) {
    Json value = left.value(key.str(), Json());
    left.erase(key.str());
    return value;
  }
  /// 0 unless it is a count.
  static int64_t countOf(const Json &value) {
    return value.is_number_integer() && value >= 0 && value <= kMaxDimension
               ? value.get<int64_t>()
               : 0;
  }
  void put(const std::string &path, Json value) {
    if (!value.is_null())
      config[Json::json_pointer(path)] = std::move(value);
  }
  void putLayerTypes(const Json &flags, StringRef ifSet, int64_t blocks);
  void putStep35(const Checkpoint &checkpoint, int64_t blocks);
  Error putRope(const Checkpoint &checkpoint);

  Json left = Json::object(), config = Json::object();
};
} // namespace

void ConfigWriter::putLayerTypes(const Json &flags, StringRef ifSet,
                                 int64_t blocks) {
  for (const Json &flag : flags)
    if (std::ssize(config["layer_types"]) < blocks)
      config["layer_types"].push_back(flag == true ? ifSet.str()
                                                   : "full_attention");
}

/// Sliding blocks have their own heads and theta, and turn whole heads. Its
/// lists also cover the prediction heads, so `blocks` counts those.
void ConfigWriter::putStep35(const Checkpoint &checkpoint, int64_t blocks) {
  Json slides = take("attention.sliding_window_pattern");
  putLayerTypes(slides, "sliding_attention", blocks);
  Json heads = take("attention.head_count"), theta = take("rope.freq_base"),
       shared = take("attention.head_count_kv"),
       own = take("rope.freq_base_swa");
  auto pick = [](const Json &list, int64_t block) {
    return list.is_array() && block < std::ssize(list) ? list[block] : list;
  };
  take("leading_dense_block_count"); // It does not tell of the heads.
  for (int64_t block : llvm::seq(std::min(blocks, kMaxRepeats))) {
    bool isSliding = pick(slides, block) == true;
    std::string owner = isSliding ? "/attention_other_setting" : "";
    put(owner + "/num_attention_heads", pick(heads, block));
    put(owner + "/num_attention_groups", pick(shared, block));
    config["rope_theta"].push_back(isSliding && !own.is_null() ? own : theta);
    config["partial_rotary_factors"].push_back(isSliding ? 1 : 0.5);
    config["mlp_layer_types"].push_back(
        checkpoint.has(formatv("blk.{0}.ffn_gate_inp", block).str(), "weight")
            ? "sparse"
            : "dense");
  }
  config["yarn_only_types"] = Json::array({"full_attention"});
  config["moe_router_scaling_factor"] = 1;
  config["norm_expert_weight"] = false;
  static constexpr Renaming kOwnKeys[] = {
      {"attention.sliding_window", "/sliding_window"},
      {"expert_shared_feed_forward_length", "/share_expert_dim"},
      {"expert_weights_scale", "/moe_router_scaling_factor"},
      {"expert_weights_norm", "/norm_expert_weight"},
      {"moe_every_n_layers", "/moe_every_n_layer"},
      {"swiglu_clamp_exp", "/swiglu_limits"},
      {"swiglu_clamp_shexp", "/swiglu_limits_shared"}};
  for (auto [from, to] : kOwnKeys)
    put(to.str(), take(from));
  if (constexpr int kSigmoid = 2;
      left.value("expert_gating_func", Json()) == kSigmoid)
    take("expert_gating_func");
}

Error ConfigWriter::putRope(const Checkpoint &checkpoint) {
  int64_t size = countOf(config.value("head_dim", Json()));
  if (int64_t heads = countOf(config.value("num_attention_heads", Json()));
      size == 0 && heads != 0)
    size = countOf(config.value("hidden_size", Json())) / heads;
  if (int64_t turned = countOf(take("rope.dimension_count")); turned && size) {
    config["head_dim"] = size;
    config["partial_rotary_factor"] = double(turned) / double(size);
  }
  if (countOf(left.value("attention.value_length", Json())) == size)
    take("attention.value_length");

  Json &scaling = config["rope_scaling"];
  if (scaling.contains("rope_type") && scaling["rope_type"] == "none")
    for (const char *key : {"rope_type", "factor"})
      scaling.erase(key);
  // A fourth axis is for towers alone.
  if (scaling.contains("mrope_section") && scaling["mrope_section"].size() == 4)
    scaling["mrope_section"].erase(3);
  // This is the only trace of Llama 3's scaling.
  if (const Tensor *divisors = checkpoint.find(kRopeDivisorsTensor)) {
    QFUSE_TRY(divisors->expectRank(1));
    QFUSE_ASSIGN(scaling["divisors"],
                 divisors->readFloats(0, divisors->shape[0]));
  }
  return Error::success();
}

/// As the config had it, before it was rounded to f32.
static Json restoreDecimal(const SortedJson &value) {
  if (!value.is_number_float())
    return Json(value);
  char digits[32] = {};
  std::to_chars(digits, digits + sizeof(digits) - 1, value.get<float>());
  return std::strtod(digits, nullptr);
}

/// A tower's keys, less "clip.vision.".
static constexpr Renaming kQwenTowerKeys[] = {
    {"block_count", "depth"},
    {"attention.head_count", "num_heads"},
    {"projection_dim", "out_hidden_size"},
    {"spatial_merge_size", "spatial_merge_size"}};
static constexpr Renaming kInternTowerKeys[] = {
    {"block_count", "num_hidden_layers"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.layer_norm_epsilon", "layer_norm_eps"},
    {"image_size", "image_size"}};
static constexpr Renaming kTowerKeys[] = {
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"patch_size", "patch_size"}};

/// Makes `config` that of the whole model. Only its tensors tell which norms
/// and biases an InternViT has.
static Error addTower(const Checkpoint &checkpoint, Json &config) {
  const SortedJson &keys = *checkpoint.metadata;
  auto get = [&](const Twine &key) {
    return restoreDecimal(keys.value(("clip." + key).str(), SortedJson()));
  };
  Json type = get("projector_type"), tower = {{kLayoutKey, "gguf"}};
  std::string text = getArchitectureName(config);
  bool isIntern = type == "internvl";
  if (isIntern ? !llvm::is_contained({"llama", "qwen2", "qwen3"}, text)
               : type != "qwen3vl_merger" || !text.ends_with("_text"))
    return fail("{0}: qfuse knows no tower of the type {1} for a model of the "
                "type \"{2}\"",
                checkpoint.path, excerpt(type), text);
  if (Json width = get("vision.projection_dim");
      width != config.value("hidden_size", Json()))
    return fail("{0}: the tower of --mmproj is another model's, which has a "
                "hidden size of {1}",
                checkpoint.path, excerpt(width));
  for (auto [from, to] : llvm::concat<const Renaming>(
           ArrayRef(kTowerKeys),
           isIntern ? ArrayRef(kInternTowerKeys) : ArrayRef(kQwenTowerKeys)))
    if (Json value = get("vision." + from); !value.is_null())
      tower[to.str()] = value;

  if (isIntern) {
    auto has = [&](const std::string &name) {
      return checkpoint.find("v.blk.0." + name) != nullptr;
    };
    tower["norm_type"] = has("ln1.bias") ? "layer_norm" : "rms_norm";
    tower["qkv_bias"] = has("attn_q.bias");
    tower["qk_normalization"] = has("attn_q_norm.weight");
    tower["hidden_act"] = get("use_silu") == true ? "silu" : "gelu";
    int64_t side = ConfigWriter::countOf(get("vision.projector.scale_factor"));
    config = {{"model_type", "internvl_chat"},
              {"ps_version", "v2"},
              {"downsample_ratio", 1 / double(std::max<int64_t>(side, 1))},
              {"llm_config", config}};
  } else {
    QFUSE_ASSIGN(Tensor table, checkpoint.get("v.position_embd", "weight"));
    QFUSE_TRY(table.expectRank(2));
    tower["num_position_embeddings"] = table.shape.front();
    Json taps = get("vision.is_deepstack_layers");
    for (auto [block, isTap] : llvm::enumerate(taps))
      if (isTap == true)
        tower["deepstack_visual_indexes"].push_back(block);
  }
  config["vision_config"] = tower;
  return Error::success();
}

Expected<Document> qfuse::describeGgufModel(const Checkpoint &checkpoint) {
  const SortedJson &keys = *checkpoint.metadata;
  auto found = keys.find("general.architecture");
  std::string type = found != keys.end() && found->is_string()
                         ? found->get<std::string>()
                         : "";
  if (type == "clip")
    return fail("{0}: this is a vision tower\nnote: --mmproj takes it, beside "
                "its model",
                checkpoint.path);
  if (type == "bert")
    return describeGgufEncoder(checkpoint);
  ConfigWriter writer;
  Json &config = writer.config;
  for (const auto &entry : keys.items())
    if (StringRef key = entry.key();
        key.consume_front(type + ".") && std::ssize(writer.left) < kMaxRepeats)
      writer.left[key.str()] = restoreDecimal(entry.value());
  std::string start = type + ".";
  for (auto [from, to] : kModelTypes)
    if (type == from)
      type = to;
  // Mixtral has Llama's name.
  if (type == "llama" && writer.left.value("expert_count", Json(0)) != 0)
    type = "mixtral";

  // A config.json has defaults for some of these, which may not be this
  // model's.
  for (const char *key :
       {"block_count", "embedding_length", "attention.head_count",
        "attention.layer_norm_rms_epsilon"})
    if (Json value = writer.left.value(key, Json());
        !value.is_number() && !value.is_array() &&
        isKnownArchitecture({{"model_type", type}}))
      return fail("{0}: '{1}{2}' is {3}; expected a number", checkpoint.path,
                  start, key, value.is_null() ? "missing" : excerpt(value));

  int64_t all = ConfigWriter::countOf(writer.take("block_count"));
  if (all != 0 &&
      checkpoint.has(formatv("blk.{0}.attn_norm", all).str(), "weight"))
    return fail("{0}: '{1}block_count' is {2}, and it has the tensors of more",
                checkpoint.path, start, all);
  int64_t blocks =
      all - ConfigWriter::countOf(writer.take("nextn_predict_layers"));
  config = {{"model_type", type},
            {kLayoutKey, "gguf"},
            {"num_hidden_layers", blocks},
            {"num_nextn_predict_layers", all - blocks},
            {"tie_word_embeddings", !checkpoint.find("output.weight")},
            {"eos_token_id", findStopTokens(keys)}};
  if (const Tensor *table = checkpoint.find("token_embd.weight");
      table && !table->shape.empty())
    config["vocab_size"] = table->shape.front();
  if (type == "step3p5")
    writer.putStep35(checkpoint, all);
  if (type == "qwen3_moe")
    config["norm_topk_prob"] = true;
  for (auto [from, to] : kGgufKeys)
    writer.put(to.str(), writer.take(from));
  for (StringRef key : kIdleGgufKeys)
    writer.take(key);
  writer.putLayerTypes(writer.take("attention.recurrent_layers"),
                       "linear_attention", blocks);
  if (int64_t heads =
          ConfigWriter::countOf(config.value("linear_num_value_heads", Json())))
    config["linear_value_head_dim"] =
        ConfigWriter::countOf(writer.take("ssm.inner_size")) / heads;
  QFUSE_TRY(writer.putRope(checkpoint));
  config.update(writer.left);
  if (keys.contains("clip.vision.block_count"))
    QFUSE_TRY(addTower(checkpoint, config));
  return Document{checkpoint.path, std::move(config)};
}
