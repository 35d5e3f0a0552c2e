"""Checkpoints written by compressed-tensors, with the ranges that llm-compressor would observe."""

from pathlib import Path
from typing import Any

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    fake_quantize,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from transformers import AutoModelForCausalLM

from producers.fixture import Expected, save_float_model


def calibrate(module: Any) -> torch.Tensor:
    """Sets the scales from each tile's extremes. Returns the weight that they make."""
    args, weight = module.quantization_scheme.weights, module.weight.data
    rows, groups = module.weight_scale.reshape(len(module.weight_scale), -1).shape
    tiles = weight.reshape(rows, len(weight) // rows, groups, -1)
    overall = getattr(module, "weight_global_scale", None)
    if overall is not None:
        overall.data = generate_gparam(weight.min(), weight.max())
    scale, zero = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), args, overall)
    module.weight_scale.data = scale.reshape(module.weight_scale.shape)
    module.weight_zero_point.data = zero.reshape(module.weight_scale.shape)
    for name in ("input_scale", "input_global_scale"):
        if hasattr(module, name):
            getattr(module, name).data.fill_(1)
    result: torch.Tensor = fake_quantize(
        weight, module.weight_scale, module.weight_zero_point, args, global_scale=overall
    )
    return result.detach()


def quantize(source: Path, checkpoint: Path, groups: dict[str, Any]) -> Expected:
    save_float_model(source, "llama", hidden=64, mlp=96)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    weights = {name: calibrate(m) for name, m in model.named_modules() if "_proj" in name}
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(checkpoint)
    compressor.update_config(checkpoint)
    return Expected("compressed-tensors", weights)


def dequantize(checkpoint: Path) -> Expected:
    """transformers' own dequantizing takes one scheme for all layers, so the library does it."""
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    model.hf_quantizer.compressor.decompress_model(model)
    modules = [(name, m) for name, m in model.named_modules() if hasattr(m, "weight_scale")]
    return Expected("compressed-tensors", {name: m.weight.data for name, m in modules})


def integers(source: Path, checkpoint: Path) -> Expected:
    """Packed at several widths and in each strategy, with targets of all three kinds."""
    targets: dict[str, dict[str, Any]] = {
        "Linear": {"num_bits": 4, "group_size": 32},
        "model.layers.0.mlp.up_proj": {"num_bits": 2, "group_size": 16, "symmetric": False},
        "re:.*mlp.*": {"num_bits": 3, "group_size": 32, "symmetric": False},
        "re:.*down_proj": {"num_bits": 6, "strategy": "channel"},
        "re:.*k_proj": {"num_bits": 4, "strategy": "tensor", "symmetric": False},
        "re:.*v_proj": {"num_bits": 8, "strategy": "channel", "symmetric": False},
    }
    groups = {
        f"group_{index}": {"targets": [target], "weights": weights}
        for index, (target, weights) in enumerate(targets.items())
    }
    groups["group_w8a8"] = preset_name_to_scheme("W8A8", ["re:.*o_proj"])
    return quantize(source, checkpoint, groups)


def floats(source: Path, checkpoint: Path) -> Expected:
    presets = {"q": "FP8", "k": "FP8_DYNAMIC", "v": "NVFP4", "o": "MXFP8A16"}
    presets |= {"gate": "NVFP4A16", "up": "MXFP4A16"}
    groups = {
        name: preset_name_to_scheme(preset, [f"re:.*{name}_proj"])
        for name, preset in presets.items()
    }
    blocks = {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [16, 32]}
    groups["down"] = {"targets": ["re:.*down_proj"], "weights": blocks}
    return quantize(source, checkpoint, groups)
