//===- GgufNames.cpp - The names that llama.cpp's converter gives ---------===//

#include "qfuse/Models/Architecture.h"

using namespace qfuse;

/// Experts go by MLX's names, which stack them as GGUF does. The first that
/// fits counts.
static constexpr std::pair<StringRef, StringRef> kGgufNames[] = {
    // Gemma.
    {"model.embed_tokens_per_layer", "per_layer_token_embd"},
    {"model.per_layer_model_projection", "per_layer_model_proj"},
    {"model.per_layer_projection_norm", "per_layer_proj_norm"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale.weight"},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp_scale"},
    {"router.per_expert_scale", "ffn_down_exps_scale"},
    // GPT-2.
    {"transformer.wte", "token_embd"},
    {"transformer.wpe", "position_embd"},
    {"transformer.ln_f", "output_norm"},
    {"ln_1", "attn_norm"},
    {"ln_2", "ffn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
    // LFM2.
    {"model.embedding_norm", "token_embd_norm"},
    {"operator_norm", "attn_norm"},
    {"conv.", "shortconv."},
    {"self_attn.out_proj", "attn_output"},
    {"self_attn.q_layernorm", "attn_q_norm"},
    {"self_attn.k_layernorm", "attn_k_norm"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w3", "ffn_up"},
    {"feed_forward.w2", "ffn_down"},
    // Latent attention.
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"self_attn.kv_b_proj", "attn_kv_b"},
    {"self_attn.embed_q", "attn_k_b"},
    {"self_attn.unembed_out", "attn_v_b"},
    // Most decoders.
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.out", "attn_out"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"self_attn.g_proj", "attn_gate"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"linear_attn.sorted_qkvz", "ssm_in"},
    {"linear_attn.sorted_ba", "ssm_ba"},
    {"linear_attn.in_proj_qkvz", "attn_qkv_gate"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_ba", "ssm_beta_alpha"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.out_proj", "ssm_out"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"linear_attn.A_log", "ssm_a"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.switch_mlp.gate_proj", "ffn_gate_exps"},
    {"mlp.switch_mlp.up_proj", "ffn_up_exps"},
    {"mlp.switch_mlp.down_proj", "ffn_down_exps"},
    {"mlp.experts.gate_up_proj", "ffn_gate_up_exps"},
    {"mlp.experts.down_proj", "ffn_down_exps"},
    {"mlp.gate.router_bias", "exp_probs_b.bias"},
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mlp.router", "ffn_gate_inp"},
    {"mlp.gate.gate", "ffn_gate_inp"},
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
    {"share_expert.gate_proj", "ffn_gate_shexp"},
    {"share_expert.up_proj", "ffn_up_shexp"},
    {"share_expert.down_proj", "ffn_down_shexp"},
    // Prediction heads.
    {"enorm", "nextn.enorm"},
    {"hnorm", "nextn.hnorm"},
    {"eh_proj", "nextn.eh_proj"},
    {"shared_head.norm", "nextn.shared_head_norm"},
    {"shared_head.output", "nextn.shared_head_head"},
    // Encoders.
    {"bert.embeddings.word_embeddings", "token_embd"},
    {"bert.embeddings.position_embeddings", "position_embd"},
    {"bert.embeddings.token_type_embeddings", "token_types"},
    {"bert.embeddings.LayerNorm", "token_embd_norm"},
    {"attention.self.query", "attn_q"},
    {"attention.self.key", "attn_k"},
    {"attention.self.value", "attn_v"},
    {"attention.output.dense", "attn_output"},
    {"attention.output.LayerNorm", "attn_output_norm"},
    {"intermediate.dense", "ffn_up"},
    {"output.dense", "ffn_down"},
    {"output.LayerNorm", "layer_output_norm"},
    {"classifier.dense", "cls"},
    {"classifier.out_proj", "cls.output"},
    // Towers.
    {"patch_embed.proj", "v.patch_embd"},
    {"vision_model.embeddings.patch_embedding", "v.patch_embd"},
    {"vision_model.embeddings.class_embedding", "v.class_embd"},
    {"vision_model.embeddings.position_embedding", "v.position_embd.weight"},
    {"pos_embed", "v.position_embd"},
    {"vision_tower.vision_model.embeddings.patch_embedding", "v.patch_embd"},
    {"vision_tower.vision_model.embeddings.position_embedding",
     "v.position_embd"},
    {"vision_tower.vision_model.post_layernorm", "v.post_ln"},
    {"multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm"},
    {"multi_modal_projector.mm_input_projection_weight", "mm.input_projection"},
    {"vision_tower.patch_embedder.input_proj", "v.patch_embd"},
    {"vision_tower.patch_embedder.position_embedding_table",
     "v.position_embd.weight"},
    {"vision_tower.std_", "v.std_"},
    {"embed_vision.embedding_projection", "mm.input_projection"},
    {"layer_norm", "ln"},
    {"norm1", "ln1"},
    {"norm2", "ln2"},
    {"ls1", "ls1.weight"},
    {"ls2", "ls2.weight"},
    {"attn.proj", "attn_out"},
    {"attn.", "attn_"},
    {"mlp.fc1", "ffn_up"},
    {"mlp.fc2", "ffn_down"},
    {"mlp.linear_fc1", "ffn_up"},
    {"mlp.linear_fc2", "ffn_down"},
    {"linear_fc", "fc"},
    {"merger.norm", "v.post_ln"},
    {"merger.linear_fc1", "mm.0"},
    {"merger.linear_fc2", "mm.2"},
    {"mlp1.", "mm.model.mlp."}};

/// A number follows each of these.
static constexpr std::pair<StringRef, StringRef> kGgufLists[] = {
    {"model.layers.", "blk."},
    {"bert.encoder.layer.", "blk."},
    {"transformer.h.", "blk."},
    {"blocks.", "v.blk."},
    {"vision_tower.encoder.layers.", "v.blk."},
    {"vision_tower.vision_model.encoder.layers.", "v.blk."},
    {"vision_model.encoder.layers.", "v.blk."},
    {"deepstack_merger_list.", "v.deepstack."}};

std::string qfuse::renameForGguf(StringRef name) {
  std::string start;
  for (auto [from, to] : kGgufLists) {
    if (!name.consume_front(from))
      continue;
    start = (to + name.split('.').first + ".").str();
    name = name.split('.').second;
  }
  for (auto [from, to] : kGgufNames)
    if (name.consume_front(from))
      return (start + to + name).str();
  return start + name.str();
}
