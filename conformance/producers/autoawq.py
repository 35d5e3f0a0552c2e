"""Checkpoints written by AutoAWQ's own rounding and packers.

Its search for scales does not run on today's transformers, and only rescales the float weights.
"""

import json
from pathlib import Path

import torch
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.modules.linear.gemv import WQLinear_GEMV
from awq.modules.linear.gemv_fast import WQLinear_GEMVFast
from awq.quantize.quantizer import AwqQuantizer
from awq.utils.packing_utils import dequantize_gemm
from transformers import AutoModelForCausalLM

from producers.fixture import Expected, save_float_model

GROUP = 32
PACKERS = {"gemm": WQLinear_GEMM, "gemv": WQLinear_GEMV, "gemv_fast": WQLinear_GEMVFast}


def quantize(source: Path, checkpoint: Path, version: str) -> Expected:
    save_float_model(source, "llama", hidden=64, mlp=64)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float16)
    rounder = AwqQuantizer.__new__(AwqQuantizer)
    rounder.w_bit, rounder.group_size, rounder.zero_point = 4, GROUP, True
    weights = {}
    for name, linear in list(model.named_modules()):
        if not name.endswith("_proj") or name.endswith("k_proj"):
            continue
        linear.weight.data, scales, zeros = rounder.pseudo_quantize_tensor(linear.weight.data)
        # Only the GEMM layout can be read on a CPU. The others hold the same codes.
        twin = WQLinear_GEMM.from_linear(linear, 4, GROUP, False, scales.T.clone(), zeros.T.clone())
        weights[name] = dequantize_gemm(twin.qweight, twin.qzeros, twin.scales.float(), 4, GROUP).T
        if version != "gemm":
            twin = PACKERS[version].from_linear(linear, 4, GROUP, False, scales, zeros)
        model.set_submodule(name, twin)

    model.save_pretrained(checkpoint)
    config = {"zero_point": True, "q_group_size": GROUP, "w_bit": 4, "version": version.upper()}
    config["modules_to_not_convert"] = ["k_proj"]
    (checkpoint / "quant_config.json").write_text(json.dumps(config))
    return Expected("autoawq", weights, "float16" if version == "gemv_fast" else "float32")


def gemm(source: Path, checkpoint: Path) -> Expected:
    return quantize(source, checkpoint, "gemm")


def gemv(source: Path, checkpoint: Path) -> Expected:
    return quantize(source, checkpoint, "gemv")


def gemv_fast(source: Path, checkpoint: Path) -> Expected:
    return quantize(source, checkpoint, "gemv_fast")
