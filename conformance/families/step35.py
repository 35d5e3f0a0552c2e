"""Step-3.5, whose references are mlx-lm and transformers."""

import copy
import re
from pathlib import Path
from typing import Any

import mlx.core as mx
import torch
from mlx.utils import tree_flatten
from mlx_lm.models.step3p5 import Model, ModelArgs, Step3p5MoE
from transformers import Step3p7ForConditionalGeneration

from families.quantizers import convert_with_mlx, round_with_auto_round
from families.running import Results, build, run_text, through_mlx
from families.weights import COMMON, Config, Tensors, draw_weights, rename

# The names of StepFun's checkpoint, by mlx-lm's.
_ORIGINAL = {
    r"mlp\.switch_mlp": "moe",
    r"mlp\.gate\.(gate|router_bias)": r"moe.\1",
    r"mlp\.share_expert": "share_expert",
}


def make_config(hidden: int, experts: int, shared: int) -> Config:
    """Its lists are a layer too long, as StepFun's count the prediction layers."""
    return COMMON | {
        "model_type": "step3p5",
        "hidden_size": hidden,
        "intermediate_size": hidden,
        "num_hidden_layers": 3,
        "layer_types": ["full_attention", "sliding_attention"] * 2,
        "num_attention_heads": hidden // 32,
        "num_attention_groups": 1,
        "head_dim": 32,
        "attention_other_setting": {
            "attention_type": "sliding_attention",
            "num_attention_heads": hidden // 16,
            "num_attention_groups": 2,
            "head_dim": 32,
        },
        "sliding_window": 19,
        "rope_theta": [900.0, 60.0, 300.0, 60.0],
        "partial_rotary_factors": [0.5, 1.0, 0.75, 1.0],
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 4.0,
            "original_max_position_embeddings": 64,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
        },
        "yarn_only_types": ["full_attention"],
        "use_head_wise_attn_gate": True,
        "moe_layers_enum": "1,2",
        "moe_num_experts": experts,
        "moe_top_k": 2,
        "moe_intermediate_size": hidden,
        "share_expert_dim": shared,
        "moe_router_activation": "sigmoid",
        "use_moe_router_bias": True,
        "moe_router_scaling_factor": 3.0,
        "norm_expert_weight": True,
        "swiglu_limits": [0.0, 0.0, 0.75, 0.0],
        "swiglu_limits_shared": [1.5, 0.5, 0.0, 0.0],
        "tie_word_embeddings": False,
    }


def _draw(model: Any) -> Tensors:
    shapes = {name: array.shape for name, array in tree_flatten(model.parameters())}
    floats = draw_weights(rename(shapes, _ORIGINAL), centred="norm")
    return {name: t.float() if "router_bias" in name else t for name, t in floats.items()}


def _run(model: Any) -> Results:
    def score(block: Any, x: Any) -> Any:
        return mx.sigmoid(block.gate.gate(x)) + block.gate.router_bias

    return run_text(through_mlx(model, Step3p5MoE, score), top_k=2)


def by_mlx(checkpoint: Path) -> Results:
    config = make_config(hidden=64, experts=6, shared=64)
    # mlx-lm loads the tokenizer through transformers, which takes no longer lists.
    config |= {key: value[:3] for key, value in config.items() if isinstance(value, list)}
    return _run(convert_with_mlx(checkpoint, config, _draw(Model(ModelArgs.from_dict(config)))))


def by_auto_round(checkpoint: Path) -> Results:
    """One tensor for each expert. The router and the shared expert stay dense."""
    config = make_config(hidden=128, experts=4, shared=16)
    model = Model(ModelArgs.from_dict(config))
    floats = rename(_draw(model), {"share_expert": "moe.share_expert"})
    stacks = {
        name: [name.replace("moe.", f"moe.experts.{expert}.") for expert in range(len(tensor))]
        for name, tensor in floats.items()
        if tensor.ndim == 3
    }
    for name, experts in stacks.items():
        floats |= zip(experts, floats.pop(name), strict=True)
    dense = [name for name in floats if re.search(r"moe\.(gate|share_expert)\.", name)]
    widths = {name.removesuffix(".weight"): 16 for name in dense}
    floats = round_with_auto_round(checkpoint, config, floats, 128, widths)

    for name, experts in stacks.items():
        floats[name] = torch.stack([floats.pop(expert) for expert in experts])
    floats = rename(floats, {"moe.share_expert": "share_expert"})
    arrays = {
        name: mx.array(tensor.float().contiguous().numpy()) for name, tensor in floats.items()
    }
    return _run(model.load_weights(list(model.sanitize(arrays).items())))


def by_transformers(checkpoint: Path, original_names: bool) -> Results:
    """Not quantized. transformers gives the decoder a head only inside Step-3.7."""
    text = make_config(hidden=64, experts=4, shared=16)
    # It has one RoPE for each type of layer, and one number of heads of keys.
    text |= {
        "num_nextn_predict_layers": 1,
        "moe_intermediate_size": 16,
        "rope_theta": [900.0, 60.0] * 2,
        "partial_rotary_factors": [0.5, 1.0] * 2,
        "num_attention_groups": 2,
    }
    tower = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
    config = {"model_type": "step3p7", "text_config": text, "vision_config": tower}
    model = build(Step3p7ForConditionalGeneration, config)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    model.load_state_dict(draw_weights(shapes, centred="norm"))
    saved = copy.deepcopy(model).bfloat16()
    saved.save_pretrained(checkpoint, save_original_format=original_names)

    scores: list[Any] = []

    def watch(router: Any, _: Any, output: Any) -> None:
        scores.append((output[0].sigmoid() + router.e_score_correction_bias).numpy())

    def run(tokens: Any) -> tuple[Any, list[Any]]:
        scores.clear()
        return model(torch.tensor(tokens)[None], use_cache=False).logits[0].numpy(), list(scores)

    for name, module in model.named_modules():
        if name.endswith("mlp.gate"):
            module.register_forward_hook(watch)
    return run_text(run, top_k=2)
