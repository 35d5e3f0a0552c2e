"""The families that need no more than a config. Each has its options on, and a short window."""

import json
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from families.qwen_images import MARKERS, run_whole, tower_config
from families.running import Results
from families.saved import build_shaken, run_saved, run_steadily, save_halved
from families.weights import COMMON, Config

SMALL = COMMON | {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1}
_PLAIN = SMALL | {"rope_theta": 500.0}
_YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 64.0}
_YARN |= {"original_max_position_embeddings": 32}
_WARM_YARN = _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
_EXPERTS: dict[str, float] = {"moe_intermediate_size": 8, "num_experts_per_tok": 2}
_ROUTER = _EXPERTS | {"n_routed_experts": 6, "n_group": 1, "topk_group": 1}
_ROUTER |= {"first_k_dense_replace": 1, "routed_scaling_factor": 1.7, "num_nextn_predict_layers": 0}
_LATENT = SMALL | _ROUTER | {"num_key_value_heads": 4, "kv_lora_rank": 32, "q_lora_rank": 24}
_LATENT |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 12, "v_head_dim": 20}

DEEPSEEK = _LATENT | {"model_type": "deepseek_v3", "rope_parameters": _WARM_YARN}
DEEPSEEK |= {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}
deepseek_v3 = partial(run_saved, DEEPSEEK)

_glm_lite = {"model_type": "glm4_moe_lite", "q_lora_rank": None, "n_shared_experts": 2}
glm4_moe_lite = partial(run_saved, _LATENT | _glm_lite | {"rope_interleave": False})

_glm = {"model_type": "glm4_moe", "head_dim": 16, "attention_bias": True, "use_qk_norm": True}
glm4_moe = partial(run_saved, _PLAIN | _ROUTER | _glm | {"norm_topk_prob": False})

_mixtral = {"model_type": "mixtral", "num_local_experts": 4, "intermediate_size": 16}
mixtral = partial(run_saved, _PLAIN | _mixtral)
mixtral_fused = partial(
    run_saved, _PLAIN | _mixtral | {"sliding_window": 24}, save_original_format=False
)

_granite = {"model_type": "granite", "embedding_multiplier": 1.5, "attention_multiplier": 0.6}
granite = partial(run_saved, _PLAIN | _granite | {"residual_multiplier": 2, "logits_scaling": 4})

_smol = {"model_type": "smollm3", "no_rope_layer_interval": 2}
smollm3 = partial(run_saved, _PLAIN | _smol)
smollm3_sliding = partial(
    run_saved, _PLAIN | _smol | {"use_sliding_window": True, "sliding_window": 24}
)

_lfm = {"model_type": "lfm2", "layer_types": ["conv", "full_attention", "conv"], "norm_eps": 0.02}
_lfm |= {"num_hidden_layers": 3, "block_multiple_of": 16, "block_ffn_dim_multiplier": 1.6}
lfm2 = partial(run_saved, {key: _PLAIN[key] for key in _PLAIN if key != "rms_norm_eps"} | _lfm)

_gpt2 = {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 96}
_gpt2 |= {"n_ctx": 96, "vocab_size": 67, "layer_norm_epsilon": 0.02}
gpt2 = partial(run_saved, _gpt2 | {"bos_token_id": 1, "eos_token_id": 2})
gpt2_scaled = partial(
    run_saved, gpt2.args[0] | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 48}
)

# The prompt of 70 tokens is past the original length, so all tokens take the long factors.
_long = {"rope_type": "longrope", "rope_theta": 500.0, "partial_rotary_factor": 0.75}
_long |= {"short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 3.0, 5.0]}
PHI = SMALL | {"model_type": "phi3", "original_max_position_embeddings": 48, "sliding_window": 60}
PHI |= {"rope_parameters": _long}


def phi3(checkpoint: Path) -> Results:
    """`short` has the last logits of a sequence that is within the original length."""
    save_halved(model := build_shaken(PHI), checkpoint)
    results = run_steadily(model)
    return results | {"short": model(torch.tensor(results["tokens"][None, :40])).logits[0, -1:]}


_next = {"model_type": "qwen3_next", "head_dim": 16, "num_experts": 4}
_next |= {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
_next |= {"linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 12}
_next |= {"shared_expert_intermediate_size": 16}
qwen3_next = partial(run_saved, _PLAIN | _EXPERTS | _next, centred="norm")

_ministral = {"model_type": "ministral3", "head_dim": 8}
_ministral |= {"rope_parameters": _WARM_YARN | {"llama_4_scaling_beta": 0.4}}
_pixtral: Config = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8}
_pixtral |= {"num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 2, "image_size": 8}
_mistral3 = {"model_type": "mistral3", "text_config": SMALL | _ministral, "image_token_index": 63}
mistral3 = partial(run_saved, _mistral3 | {"vision_config": _pixtral, "tie_word_embeddings": False})

_OSS = SMALL | {"model_type": "gpt_oss", "head_dim": 8, "num_local_experts": 4}
_OSS |= {"num_experts_per_tok": 2, "sliding_window": 24}
_OSS |= {"rope_parameters": _YARN | {"truncate": False}}
gpt_oss = partial(run_saved, _OSS | {"swiglu_limit": 0.8})


def gpt_oss_mxfp4(checkpoint: Path) -> Results:
    """Random codes, which transformers expands when it loads them on a CPU."""
    save_halved(build_shaken(_OSS), checkpoint)
    tensors, random = load_file(checkpoint / "model.safetensors"), torch.manual_seed(0)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, k, n = tensors.pop(name).shape
        for part, shape, bounds in (("blocks", (16,), (0, 256)), ("scales", (), (123, 127))):
            drawn = torch.randint(*bounds, (experts, n, k // 32, *shape), generator=random)
            tensors[f"{name}_{part}"] = (drawn - 4 * ("down" in name and not shape)).byte()
    save_file(tensors, checkpoint / "model.safetensors", {"format": "pt"})
    config = json.loads((checkpoint / "config.json").read_text())
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    (checkpoint / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    loaded = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    return run_steadily(loaded.float())


def qwen3_vl_moe(checkpoint: Path) -> Results:
    """With its fused experts transposed, as Qwen publishes them."""
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    text = SMALL | _EXPERTS | {"model_type": "qwen3_vl_moe_text", "head_dim": 16, "num_experts": 3}
    tower = tower_config("qwen3_vl_moe", 16, 2, 24, depth=2, deepstack_visual_indexes=[0])
    config = MARKERS | {"model_type": "qwen3_vl_moe", "tie_word_embeddings": False}
    config |= {"text_config": text | {"rope_parameters": rope}}
    model = build_shaken(config | {"vision_config": tower | {"out_hidden_size": 32}})
    save_halved(model, checkpoint)
    tensors = load_file(checkpoint / "model.safetensors")
    for name, tensor in model.named_parameters():
        if ".experts." in name:
            tensors[name] = tensor.transpose(1, 2).bfloat16().contiguous()
    save_file(tensors, checkpoint / "model.safetensors", {"format": "pt"})
    return run_whole(model, states=[2])
