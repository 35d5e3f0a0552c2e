//===- GgufConfig.cpp - The config that a GGUF file's keys amount to ------===//

#include "qfuse/Models/GgufConfig.h"

#include "qfuse/Checkpoint/StopTokens.h"

#include <charconv>

using namespace qfuse;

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
    {"attention.layer_norm_epsilon", "/layer_norm_epsilon"},
    {"attention.sliding_window", "/sliding_window"},
    {"attention.scale", "/attention_multiplier"},
    {"attention.temperature_scale", "/rope_scaling/llama_4_scaling_beta"},
    {"attention.q_lora_rank", "/q_lora_rank"},
    {"attention.kv_lora_rank", "/kv_lora_rank"},
    {"attention.shared_kv_layers", "/num_kv_shared_layers"},
    {"embedding_length_per_layer_input", "/hidden_size_per_layer_input"},
    {"embedding_scale", "/embedding_multiplier"},
    {"residual_scale", "/residual_multiplier"},
    {"logit_scale", "/logits_scaling"},
    {"shortconv.l_cache", "/conv_L_cache"},
    {"rope.freq_base", "/rope_theta"},
    {"rope.freq_base_swa", "/rope_local_base_freq"},
    {"rope.scaling.attn_factor", "/rope_scaling/attention_factor"},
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
    {"expert_shared_count", "/n_shared_experts"},
    {"expert_weights_scale", "/routed_scaling_factor"},
    {"expert_weights_norm", "/norm_topk_prob"},
    {"expert_group_count", "/n_group"},
    {"expert_group_used_count", "/topk_group"},
    {"leading_dense_block_count", "/first_k_dense_replace"},
    {"full_attention_interval", "/full_attention_interval"},
    {"ssm.conv_kernel", "/linear_conv_kernel_dim"},
    {"ssm.state_size", "/linear_key_head_dim"},
    {"ssm.group_count", "/linear_num_key_heads"},
    {"ssm.time_step_rank", "/linear_num_value_heads"}};
static constexpr StringRef kIdleGgufKeys[] = {
    "vocab_size", "n_deepstack_layers", "pooling_type",
    "rope.scaling.finetuned"};

void ConfigWriter::putLayerTypes(const Json &flags, StringRef ifSet,
                                 int64_t count) {
  for (const Json &flag : flags)
    if (std::ssize(config["layer_types"]) < count)
      config["layer_types"].push_back(flag == true ? ifSet.str()
                                                   : "full_attention");
}

Error ConfigWriter::putRope() {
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
  // These are the only traces of Llama 3's scaling and of LongRoPE.
  static constexpr Renaming kLists[] = {
      {kRopeDivisorsTensor, "divisors"},
      {"rope_factors_long.weight", "long_factor"},
      {"rope_factors_short.weight", "short_factor"}};
  for (auto [name, key] : kLists) {
    const Tensor *list = checkpoint.find(name);
    if (!list)
      continue;
    QFUSE_TRY(list->expectRank(1));
    QFUSE_ASSIGN(scaling[key.str()], list->readFloats(0, list->shape[0]));
  }
  if (scaling.contains("long_factor"))
    scaling["rope_type"] = "longrope";
  return Error::success();
}

Json qfuse::restoreDecimal(const SortedJson &value) {
  if (!value.is_number_float())
    return Json(value);
  char digits[32] = {};
  std::to_chars(digits, digits + sizeof(digits) - 1, value.get<float>());
  return std::strtod(digits, nullptr);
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
  ConfigWriter writer{checkpoint};
  Json &config = writer.config;
  for (const auto &entry : keys.items())
    if (StringRef key = entry.key();
        key.consume_front(type + ".") && std::ssize(writer.left) < kMaxRepeats)
      writer.left[key.str()] = restoreDecimal(entry.value());
  std::string start = type + ".";
  GgufFamily family = findGgufFamily(type);
  type = family.modelType.str();
  // Mixtral has Llama's name.
  if (type == "llama" && writer.left.value("expert_count", Json(0)) != 0)
    type = "mixtral";

  // A config.json has defaults for some of these, which may not be this
  // model's.
  bool hasLayerNorms = writer.left.contains("attention.layer_norm_epsilon");
  for (const char *key :
       {"block_count", "embedding_length", "attention.head_count",
        hasLayerNorms ? "attention.layer_norm_epsilon"
                      : "attention.layer_norm_rms_epsilon"})
    if (Json value = writer.left.value(key, Json());
        !value.is_number() && !value.is_array() &&
        isKnownArchitecture({{"model_type", type}}))
      return fail("{0}: '{1}{2}' is {3}; expected a number", checkpoint.path,
                  start, key, value.is_null() ? "missing" : excerpt(value));

  int64_t all = writer.blocks =
      ConfigWriter::countOf(writer.take("block_count"));
  if (all != 0 && writer.has(all, "attn_norm.weight"))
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
  if (family.put)
    family.put(writer);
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
  QFUSE_TRY(writer.putRope());
  config.update(writer.left);
  if (keys.contains("clip.vision.block_count"))
    QFUSE_TRY(addGgufTower(checkpoint, config));
  return Document{checkpoint.path, std::move(config)};
}
