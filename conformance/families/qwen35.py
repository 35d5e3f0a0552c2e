"""Qwen3.5, with and without experts."""

from pathlib import Path
from typing import Any

from mlx_lm.models.qwen3_5 import SparseMoeBlock
from transformers import (
    Qwen3_5ForConditionalGeneration,
    Qwen3_5MoeForCausalLM,
    Qwen3_5MoeForConditionalGeneration,
)

from families.quantizers import convert_with_mlx, round_with_auto_round
from families.qwen_images import MARKERS, run_whole, tower_config
from families.running import Results, build, load, run_text, through_mlx, through_transformers
from families.weights import COMMON, Config, Tensors, draw_weights, save, shapes_of

_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2}


def text_config(model_type: str, layers: int, interval: int, **more: Any) -> Config:
    kinds = ["linear_attention"] * (interval - 1) + ["full_attention"]
    return COMMON | {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "full_attention_interval": interval,
        "layer_types": (kinds * layers)[:layers],
        "attn_output_gate": True,
        "hidden_act": "silu",
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "tie_word_embeddings": False,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 100,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [2, 1, 1],
        },
        **more,
    }


def whole_config(text: Config) -> Config:
    kind = text["model_type"].removesuffix("_text")
    return MARKERS | {
        "model_type": kind,
        "text_config": text,
        "vision_config": tower_config(kind, 24, 2, 40, depth=2, deepstack_visual_indexes=[]),
        "tie_word_embeddings": text["tie_word_embeddings"],
    }


def draw(model: Any) -> Tensors:
    return draw_weights(shapes_of(model), centred=r"^(?!model\.visual).*norm")


def _convert(checkpoint: Path, kind: Any, text: Config, choose: Any = None) -> Any:
    config = whole_config(text)
    model = convert_with_mlx(checkpoint, config, draw(build(kind, config)), choose)
    return through_mlx(model, SparseMoeBlock, lambda block, x: block.gate(x))


def by_mlx(checkpoint: Path) -> Results:
    """4 bits for the tied embedding and the MLPs' gates, and 6 for the rest."""

    def choose(path: str, _module: object) -> bool | dict[str, int]:
        return path.endswith(("embed_tokens", "gate_proj")) or {"bits": 6, "group_size": 64}

    text = text_config("qwen3_5_text", 4, 3, intermediate_size=128, tie_word_embeddings=True)
    text |= {"linear_key_head_dim": 24, "linear_value_head_dim": 32, "num_attention_heads": 4}
    text |= {"num_key_value_heads": 2}
    return run_text(_convert(checkpoint, Qwen3_5ForConditionalGeneration, text, choose), 600)


def with_tower(checkpoint: Path) -> Results:
    """With a dense tower, Hugging Face's names, and norms that store their gains less one."""
    config = whole_config(text_config("qwen3_5_text", 3, 2, intermediate_size=64))
    model = build(Qwen3_5ForConditionalGeneration, config)
    blocks = "model.language_model.layers"
    floats = round_with_auto_round(
        checkpoint, config, draw(model), 32, {}, to_quant_block_names=blocks
    )
    return run_whole(load(model, floats), states=[2, 3])


def experts_by_mlx(checkpoint: Path) -> Results:
    sizes = {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 128}
    text = text_config("qwen3_5_moe_text", 2, 2, **_EXPERTS, **sizes)
    return run_text(_convert(checkpoint, Qwen3_5MoeForConditionalGeneration, text), top_k=2)


def fused_experts(checkpoint: Path) -> Results:
    """Not quantized, with one tensor for all the gate and up projections of a layer."""
    sizes = {"hidden_size": 32, "moe_intermediate_size": 20, "shared_expert_intermediate_size": 24}
    config = text_config("qwen3_5_moe_text", 2, 2, **_EXPERTS, **sizes)
    model = build(Qwen3_5MoeForCausalLM, config)
    floats = draw(model)
    save(checkpoint, config, floats)
    return run_text(through_transformers(load(model, floats)), top_k=2)
