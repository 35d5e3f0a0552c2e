"""Qwen3-MoE."""

from pathlib import Path

import torch
from transformers import Qwen3MoeForCausalLM

from families.quantizers import round_with_auto_round
from families.running import Results, build, load, run_text, through_transformers
from families.weights import COMMON, draw_weights, shapes_of

# Layers 1 and 5 have experts: the step leaves out the even ones, and the list layer 3.
_CONFIG = COMMON | {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 6,
    "decoder_sparse_step": 2,
    "mlp_only_layers": [3],
    "intermediate_size": 32,
    "moe_intermediate_size": 64,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "norm_topk_prob": False,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
}
_STACKS = [f"model.layers.{layer}.mlp.experts" for layer in (1, 5)]
# The bits of each expert's projections. The second layer has them in another order.
_WIDTHS = {
    "gate_proj": [4, 2, 4, 8, 4, 2, 4],
    "up_proj": [4, 4, 3, 3, 4, 4, 3],
    "down_proj": [8, 4, 4, 4, 2, 4, 4],
}


def mixed_widths(checkpoint: Path) -> Results:
    """One tensor for each expert, at widths that differ between experts and within one."""
    model = build(Qwen3MoeForCausalLM, _CONFIG)
    shapes = {name: shape for name, shape in shapes_of(model).items() if ".experts." not in name}
    widths = {
        f"{stack}.{expert}.{projection}": bits[expert - turn]
        for turn, stack in enumerate(_STACKS)
        for projection, bits in _WIDTHS.items()
        for expert in range(len(bits))
    }
    shapes |= {f"{name}.weight": (64, 64) for name in widths}
    floats = round_with_auto_round(checkpoint, _CONFIG, draw_weights(shapes), 32, widths)

    for stack in _STACKS:
        gate, up, down = (
            torch.stack([floats.pop(f"{stack}.{expert}.{name}.weight") for expert in range(7)])
            for name in _WIDTHS
        )
        floats |= {f"{stack}.gate_up_proj": torch.cat([gate, up], 1), f"{stack}.down_proj": down}
    return run_text(through_transformers(load(model, floats)), top_k=3)
