"""Checkpoints written by mlx-lm."""

import json
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
import torch
from huggingface_hub import snapshot_download

from producers.fixture import Expected, save_float_model

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# (bits, group size). up_proj is left out, so it takes the default and gets no config entry.
OVERRIDES = {
    "embed_tokens": (6, 32),
    "q_proj": (2, 32),
    "k_proj": (5, 128),
    "v_proj": (8, 64),
    "o_proj": (4, 32),
    "gate_proj": (3, 128),
    "down_proj": (6, 64),
}


def choose(path: str, _module: object) -> bool | dict[str, int]:
    override = OVERRIDES.get(path.rpartition(".")[2])
    return {"bits": override[0], "group_size": override[1]} if override else True


def dequantize(checkpoint: Path) -> Expected:
    model, _ = mlx_lm.utils.load_model(checkpoint)
    # The result has the scales' type, and widening them is exact.
    model.set_dtype(mx.float32)
    weights: dict[str, torch.Tensor] = {}
    for name, module in model.named_modules():
        if "scales" in module:
            parts = module.weight, module.scales, module.get("biases")
            weight = mx.dequantize(
                *parts, module.group_size, module.bits, module.mode, dtype=mx.float32
            )
            matrices = torch.from_numpy(np.array(weight))
            if weight.ndim == 3:
                weights |= {f"{name}[{index}]": expert for index, expert in enumerate(matrices)}
            else:
                weights[name] = matrices
    return Expected("mlx-lm", weights)


def mixed(source: Path, checkpoint: Path) -> Expected:
    """Every affine width and group size, and a quantized tied embedding."""
    save_float_model(source, "llama", hidden=128, mlp=192, tied=True)
    mlx_lm.convert(str(source), str(checkpoint), quantize=True, quant_predicate=choose)
    return dequantize(checkpoint)


def modes(source: Path, checkpoint: Path) -> Expected:
    """mxfp4 by default, the other modes by override, and stacked experts in three of them."""
    experts: dict[str, Any] = {"num_experts": 2, "num_experts_per_tok": 1}
    experts["moe_intermediate_size"] = 32
    save_float_model(source, "qwen3_moe", hidden=64, mlp=64, attention_bias=False, **experts)
    # mlx-lm wants two keys under their older names.
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | experts | {"rope_theta": 1e4}))
    own = {"q_proj": (8, 32, "mxfp8"), "gate_proj": (4, 16, "nvfp4"), "up_proj": (3, 32, "affine")}

    def choose_mode(path: str, _module: object) -> bool | dict[str, object]:
        mode = own.get(path.rpartition(".")[2])
        return dict(zip(("bits", "group_size", "mode"), mode, strict=True)) if mode else True

    mlx_lm.convert(
        str(source), str(checkpoint), quantize=True, q_mode="mxfp4", quant_predicate=choose_mode
    )
    return dequantize(checkpoint)


def download_real_model() -> Path:
    """A small chat model."""
    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


def quantize_real_model(out_dir: Path) -> None:
    """To 4 and 6 bits. out_dir must not exist."""
    mlx_lm.convert(
        str(download_real_model()),
        str(out_dir),
        quantize=True,
        q_group_size=64,
        quant_predicate="mixed_4_6",
    )
