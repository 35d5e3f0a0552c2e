"""Checkpoints written by NVIDIA Model Optimizer, and read back by it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from producers.fixture import Expected, make_calibration, save_float_model

# Importing ModelOpt asks for TorchScript, which this torch no longer has.
torch.jit.script = lambda function: function

import modelopt.torch.quantization as mtq  # noqa: E402
from modelopt.torch.export import export_hf_checkpoint  # noqa: E402
from modelopt.torch.export.quant_utils import from_quantized_weight  # noqa: E402
from modelopt.torch.quantization.qtensor import NVFP4QTensor  # noqa: E402


def quantize(source: Path, checkpoint: Path, config: Any, read: Callable[[Any], Any]) -> Expected:
    save_float_model(source, "llama", hidden=64, mlp=64)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    mtq.quantize(model, config, lambda model: model(torch.tensor(make_calibration())))
    export_hf_checkpoint(model, export_dir=checkpoint)
    weights = {
        name: read(m).detach() for name, m in model.named_modules() if name.endswith("_proj")
    }
    return Expected("nvidia-modelopt", weights)


def read_bytes(kind: str) -> Callable[[Any], Any]:
    return lambda m: from_quantized_weight(m.weight, m.weight_scale, kind, torch.float32)


def read_nvfp4(m: Any) -> Any:
    codes = NVFP4QTensor(torch.Size((m.out_features, m.in_features)), torch.float32, m.weight)
    return codes.dequantize(
        scale=m.weight_scale, double_scale=m.weight_scale_2, block_sizes={-1: 16}
    )


def fp8(source: Path, checkpoint: Path) -> Expected:
    return quantize(source, checkpoint, mtq.FP8_DEFAULT_CFG, read_bytes("fp8"))


def int8(source: Path, checkpoint: Path) -> Expected:
    return quantize(source, checkpoint, mtq.INT8_WEIGHT_ONLY_CFG, read_bytes("int8_wo"))


def nvfp4(source: Path, checkpoint: Path) -> Expected:
    return quantize(source, checkpoint, mtq.NVFP4_DEFAULT_CFG, read_nvfp4)
