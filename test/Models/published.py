# REQUIRES: numpy
# RUN: %python %s %t
"""usage: published.py SCRATCH [--whole]

Published models' sizes and odd keys, for the families whose tiny models lack them. Each must plan
with no warning, and have the cache that its architecture is known for. With `--whole`, each
also compiles.
"""

import json
import re
import sys

from harness import qfuse, scratch


def sizes(kind, hidden, width, blocks, heads, vocabulary):
    names = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
    numbers = dict(zip(names, [hidden, width, blocks, heads], strict=True))
    return numbers | {"model_type": kind, "vocab_size": vocabulary}


ROUTER = {"n_shared_experts": 1, "n_group": 1, "topk_group": 1, "topk_method": "noaux_tc"}
ROUTER |= {"first_k_dense_replace": 1, "num_nextn_predict_layers": 1, "norm_topk_prob": True}

gemma3 = {"model_type": "gemma3", "boi_token_index": 255999, "mm_tokens_per_image": 256}
gemma3["text_config"] = {"model_type": "gemma3_text", "hidden_size": 2560, "sliding_window": 1024}
gemma3["text_config"] |= {"intermediate_size": 10240, "num_hidden_layers": 34}
gemma3["text_config"] |= {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}}
gemma3["vision_config"] = sizes("siglip_vision_model", 1152, 4304, 27, 16, None)
gemma3["vision_config"] |= {"image_size": 896, "patch_size": 14, "vision_use_head": False}

flash = sizes("glm4_moe_lite", 2048, 10240, 47, 20, 154880) | ROUTER
flash |= {"n_routed_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 1536}
flash |= {"q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192, "v_head_dim": 256}
flash |= {"qk_rope_head_dim": 64, "routed_scaling_factor": 1.8, "partial_rotary_factor": 1.0}

air = sizes("glm4_moe", 4096, 10944, 46, 96, 151552) | ROUTER
air |= {"n_routed_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1408}
air |= {"num_key_value_heads": 8, "head_dim": 128, "attention_bias": True, "use_qk_norm": False}
air |= {"routed_scaling_factor": 1.0, "partial_rotary_factor": 0.5}

devstral = {"model_type": "mistral3", "tie_word_embeddings": False, "spatial_merge_size": 2}
devstral |= {"vision_config": {"model_type": "pixtral"}, "vision_feature_layer": -1}
yarn = {"rope_type": "yarn", "type": "yarn", "factor": 48.0, "rope_theta": 1e8, "mscale": 1.0}
yarn |= {"mscale_all_dim": 1.0, "original_max_position_embeddings": 8192}
devstral["text_config"] = sizes("ministral3", 5120, 32768, 40, 32, 131072)
devstral["text_config"] |= {"num_key_value_heads": 8, "sliding_window": None}
devstral["text_config"] |= {"rope_parameters": yarn | {"llama_4_scaling_beta": 0.1}}

phi4 = sizes("phi3", 5120, 17920, 40, 40, 100352) | {"num_key_value_heads": 10, "embd_pdrop": 0}
phi4 |= {"original_max_position_embeddings": 16384, "max_position_embeddings": 16384}
phi4 |= {"rope_scaling": None, "sliding_window": None, "attention_bias": False}

lfm2 = sizes("lfm2", 2048, 8192, 16, 32, 65536) | {"num_key_value_heads": 8, "num_heads": 32}
lfm2 |= {"block_ff_dim": 12288, "full_attn_idxs": [2, 5, 8, 10, 12, 14], "block_norm_eps": 1e-5}
lfm2 |= {"block_mlp_init_scale": 1.0, "block_use_swiglu": True, "use_pos_enc": True}

# Each with how many caches it has of which type.
MODELS = {
    "gemma-3-4b": (
        gemma3,
        {"heads = 4, size = 256, window = 1024": 29, "heads = 4, size = 256": 5},
    ),
    "glm-4.7-flash": (flash, {"heads = 1, size = 576, latent = 512": 47}),
    "glm-4.5-air": (air, {"heads = 8, size = 128": 46}),
    "devstral-small-2": (devstral, {"heads = 8, size = 128": 40}),
    "phi-4": (phi4, {"heads = 10, size = 128": 40}),
    "lfm2-1.2b": (lfm2, {"heads = 8, size = 64": 6}),
}
for name, (config, caches) in MODELS.items():
    path = scratch / f"{name}.json"
    path.write_text(json.dumps(config | {"quantization": {"bits": 4, "group_size": 64}}))
    done = qfuse("compile", path, "--stop-after=import")
    assert "warning" not in done.stderr, done.stderr
    found = re.findall(r"qfuse\.state .* !qfuse\.cache<(.*)>", done.stdout)
    assert {kind: found.count(kind) for kind in found} == caches, name
    if "--whole" in sys.argv:
        qfuse("compile", path, "-o", scratch / "model.o")
