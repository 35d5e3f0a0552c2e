"""Checkpoints written by GPTQModel, calibrated on random tokens."""

from pathlib import Path
from typing import Any

import torch
from gptqmodel import BACKEND, GPTQModel
from gptqmodel.quantization.config import FP8Config, GPTQConfig

from producers.fixture import Expected, make_calibration, save_float_model, weight_of

DYNAMIC = {
    r"+:.*\.q_proj": {"bits": 2},
    r"+:.*\.v_proj": {"bits": 8, "group_size": -1},
    r"+:.*\.mlp\.": {"bits": 3},
    r"-:.*\.up_proj": {},
}


def quantize(source: Path, checkpoint: Path, config: Any, backend: Any) -> Expected:
    save_float_model(source, "llama", hidden=64, mlp=96)
    model = GPTQModel.load(str(source), config, device="cpu", dtype=torch.float16)
    samples = [{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in make_calibration()]
    model.quantize(samples, backend=backend)
    model.save(str(checkpoint))
    return dequantize(checkpoint, backend)


def dequantize(checkpoint: Path, backend: Any = BACKEND.GPTQ_TORCH) -> Expected:
    loaded = GPTQModel.load(str(checkpoint), device="cpu", backend=backend, dtype=torch.float16)
    weights = {
        name: weight_of(module, module.in_features, torch.float16).float()
        for name, module in loaded.model.named_modules()
        if hasattr(module, "qweight") or hasattr(module, "weight_scale_inv")
    }
    return Expected("gptqmodel", weights, rounding="float16")


def gptq(source: Path, checkpoint: Path, **options: Any) -> Expected:
    config = GPTQConfig(bits=4, group_size=32, offload_to_disk=False, **options)
    return quantize(source, checkpoint, config, BACKEND.GPTQ_TORCH)


def act_order(source: Path, checkpoint: Path) -> Expected:
    """Version 1 at every width, shuffled, with `dynamic` rules."""
    return gptq(source, checkpoint, desc_act=True, dynamic=DYNAMIC)


def version_2(source: Path, checkpoint: Path) -> Expected:
    """Asymmetric, in words of 16 bits."""
    words = {"pack_dtype": torch.int16, "pack_impl": "original"}
    return gptq(source, checkpoint, format="gptq_v2", sym=False, **words)


def fp8(source: Path, checkpoint: Path) -> Expected:
    """Its scales divide."""
    return quantize(source, checkpoint, FP8Config(offload_to_disk=False), BACKEND.FP8_TORCH)
