//===- Presets.cpp - The shapes of some published models ------------------===//

#include "qfuse/Models/Architecture.h"

using namespace qfuse;

static void listStepBlocks(Json &config) {
  for (int block = 0; block < config["num_hidden_layers"]; ++block) {
    bool isFull = block % 4 == 0;
    config["layer_types"].push_back(isFull ? "full_attention"
                                           : "sliding_attention");
    config["rope_theta"].push_back(isFull ? 5e6 : 1e4);
    config["partial_rotary_factors"].push_back(isFull ? 0.5 : 1);
    config["swiglu_limits"].push_back(block >= 43 ? 7 : 0);
    config["swiglu_limits_shared"].push_back(block >= 44 ? 16 : 0);
    if (block >= 3)
      config["moe_layers_enum"].push_back(block);
  }
}

static constexpr Preset kPresets[] = {
    {"smollm2-135m", "SmolLM2-135M", R"({
      "model_type": "llama", "dtype": "bfloat16", "vocab_size": 49152,
      "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
      "num_attention_heads": 9, "num_key_value_heads": 3, "rms_norm_eps": 1e-5,
      "rope_theta": 1e5, "max_position_embeddings": 8192, "eos_token_id": 2,
      "tie_word_embeddings": true})"},

    {"llama-3.2-1b", "Llama-3.2-1B-Instruct", R"({
      "model_type": "llama", "dtype": "bfloat16", "vocab_size": 128256,
      "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16,
      "num_attention_heads": 32, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
      "rope_theta": 5e5, "max_position_embeddings": 131072,
      "rope_scaling": {
        "rope_type": "llama3", "factor": 32, "low_freq_factor": 1,
        "high_freq_factor": 4, "original_max_position_embeddings": 8192},
      "eos_token_id": [128001, 128008, 128009], "tie_word_embeddings": true})"},

    {"qwen3.5-2b", "Qwen3.5-2B, the language model", R"({
      "model_type": "qwen3_5_text", "dtype": "bfloat16", "vocab_size": 248320,
      "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
      "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256,
      "linear_num_key_heads": 16, "linear_key_head_dim": 128,
      "linear_num_value_heads": 16, "linear_value_head_dim": 128,
      "rope_theta": 1e7, "max_position_embeddings": 262144,
      "eos_token_id": [248044, 248046], "tie_word_embeddings": true})"},

    {"internvl2.5-2b", "InternVL2.5-2B", R"({
      "model_type": "internvl_chat", "dtype": "float16", "ps_version": "v2",
      "llm_config": {
        "model_type": "internlm2", "vocab_size": 92553, "bias": false,
        "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24,
        "num_attention_heads": 16, "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5, "rope_theta": 1e6, "eos_token_id": [2, 92542],
        "rope_scaling": {"type": "dynamic", "factor": 2},
        "max_position_embeddings": 32768},
      "vision_config": {
        "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24,
        "num_attention_heads": 16, "image_size": 448, "qkv_bias": true}})"},

    {"qwen3-vl-8b", "Qwen3-VL-8B", R"({
      "model_type": "qwen3_vl", "dtype": "bfloat16",
      "text_config": {
        "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 12288,
        "num_hidden_layers": 36, "num_attention_heads": 32,
        "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 5e6,
        "max_position_embeddings": 262144, "eos_token_id": [151645, 151643]},
      "vision_config": {
        "hidden_size": 1152, "intermediate_size": 4304, "depth": 27,
        "out_hidden_size": 4096, "num_position_embeddings": 2304,
        "num_heads": 16, "deepstack_visual_indexes": [8, 16, 24]}})"},

    {"qwen3-vl-32b", "Qwen3-VL-32B", R"({
      "model_type": "qwen3_vl", "dtype": "bfloat16",
      "text_config": {
        "vocab_size": 151936, "hidden_size": 5120, "intermediate_size": 25600,
        "num_hidden_layers": 64, "num_attention_heads": 64,
        "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 5e6,
        "max_position_embeddings": 262144, "eos_token_id": [151645, 151643]},
      "vision_config": {
        "hidden_size": 1152, "intermediate_size": 4304, "depth": 27,
        "out_hidden_size": 5120, "num_position_embeddings": 2304,
        "num_heads": 16, "deepstack_visual_indexes": [8, 16, 24]}})"},

    {"step-3.5-flash",
     "Step-3.5-Flash, reconstructed from ports and not from its own config",
     R"({
      "model_type": "step3p5", "dtype": "bfloat16", "vocab_size": 128896,
      "hidden_size": 4096, "intermediate_size": 11264, "num_hidden_layers": 45,
      "num_attention_heads": 64, "num_attention_groups": 8, "head_dim": 128,
      "attention_other_setting": {
        "num_attention_heads": 96, "num_attention_groups": 8},
      "use_head_wise_attn_gate": true, "moe_num_experts": 288,
      "moe_intermediate_size": 1280, "share_expert_dim": 1280,
      "moe_top_k": 8, "moe_router_scaling_factor": 3, "sliding_window": 512,
      "eos_token_id": [1, 2, 128007],
      "num_nextn_predict_layers": 3, "yarn_only_types": ["full_attention"],
      "rope_scaling": {
        "rope_type": "llama3", "factor": 2, "low_freq_factor": 1,
        "high_freq_factor": 32, "original_max_position_embeddings": 131072}})",
     listStepBlocks},
};

ArrayRef<Preset> qfuse::getPresets() { return kPresets; }

Document Preset::getDocument() const {
  Json root = Json::parse(config.begin(), config.end());
  if (complete)
    complete(root);
  return {(kPathPrefix + name).str(), std::move(root)};
}
