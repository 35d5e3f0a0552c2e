"""Checkpoints written by mlx-lm."""

from pathlib import Path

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
    weights = {}
    for name, module in model.named_modules():
        if "scales" in module:
            weight = mx.dequantize(
                module.weight, module.scales, module.biases, module.group_size, module.bits
            )
            weights[name] = torch.from_numpy(np.array(weight))
    return Expected("mlx-lm", weights)


def mixed(source: Path, checkpoint: Path) -> Expected:
    """Every affine width and group size, and a quantized tied embedding."""
    save_float_model(source, "llama", hidden=128, mlp=192, tied=True)
    mlx_lm.convert(str(source), str(checkpoint), quantize=True, quant_predicate=choose)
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
