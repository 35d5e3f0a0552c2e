"""Qwen3-VL, and its vision tower alone."""

import json
import re
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
from producers.sdnq import dequantize
from sdnq import SDNQConfig, save_sdnq_model
from transformers import Qwen3VLForConditionalGeneration

from families.qwen_images import MARKERS, run_tower, run_whole, tower_config
from families.running import Results, build, load
from families.weights import COMMON, Config, draw_weights, save, shapes_of

_TEXT = COMMON | {
    "model_type": "qwen3_vl_text",
    "num_hidden_layers": 3,
    "intermediate_size": 128,
    "hidden_act": "silu",
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rope_theta": 100,
    "rope_scaling": {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [7, 5, 4]},
}


def whole_config(tower: Config) -> Config:
    return MARKERS | {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "model_type": "qwen3_vl",
        "text_config": _TEXT,
        "vision_config": tower,
        "tie_word_embeddings": False,
    }


def by_sdnq(checkpoint: Path) -> Results:
    """The tower's heads have 20 values, and its MLP's width is no multiple of the group size."""
    config = whole_config(
        tower_config("qwen3_vl", 40, 2, 136, depth=3, deepstack_visual_indexes=[0, 1])
    )
    model = build(Qwen3VLForConditionalGeneration, config)
    floats = draw_weights(shapes_of(model))
    settings = SDNQConfig(weights_dtype="uint4", group_size=64, minimum_allowed_numel=0)
    quantized = Qwen3VLForConditionalGeneration.from_pretrained(
        save(Path("float"), config, floats), quantization_config=settings
    )
    save_sdnq_model(quantized, str(checkpoint))
    floats |= {f"{name}.weight": weight for name, weight in dequantize(checkpoint).weights.items()}
    return run_whole(load(model, floats), states=[1, 2, 3])


def tower_alone(checkpoint: Path) -> Results:
    """8 bits by an allow-list, under the names and in the layout of mlx-vlm."""
    config = whole_config(
        tower_config("qwen3_vl", 64, 8, 40, depth=2, deepstack_visual_indexes=[0])
    )
    tower = build(Qwen3VLForConditionalGeneration, config).model.visual
    floats = draw_weights(shapes_of(tower))
    stored = {name: mx.array(t.float().numpy()).astype(mx.bfloat16) for name, t in floats.items()}
    stored["patch_embed.proj.weight"] = stored["patch_embed.proj.weight"].transpose(0, 2, 3, 4, 1)
    pattern = r"(.*(attn\.\w+|linear_fc1)|.*merger.*linear_fc2)\.weight"
    listed = sorted(match[1] for name in floats if (match := re.fullmatch(pattern, name)))
    for name in listed:
        codes, scales, biases = mx.quantize(stored[f"{name}.weight"], 64, 8)
        stored |= {f"{name}.weight": codes, f"{name}.scales": scales, f"{name}.biases": biases}
        weight = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), 64, 8)
        floats[f"{name}.weight"] = torch.from_numpy(np.array(weight))

    save(checkpoint, config, {})
    stored = {f"vision_tower.{name}": mx.contiguous(array) for name, array in stored.items()}
    mx.save_safetensors(str(checkpoint / "model.safetensors"), stored)
    settings = {"bits": 8, "group_size": 64, "mode": "affine", "quantized": listed}
    (checkpoint / "vision_quant_config.json").write_text(json.dumps(settings, indent=1) + "\n")
    return run_tower(load(tower, floats))
