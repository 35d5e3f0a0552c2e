"""Checkpoints written by bitsandbytes, through transformers."""

from pathlib import Path
from typing import Any

import torch
from bitsandbytes.functional import dequantize_4bit, int8_vectorwise_dequant
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from producers.fixture import Expected, save_float_model


def quantize(source: Path, checkpoint: Path, **options: Any) -> Expected:
    """down_proj has K = 96, so its blocks of 64 cross rows."""
    save_float_model(source, "llama", hidden=64, mlp=96)
    config = BitsAndBytesConfig(llm_int8_skip_modules=["lm_head", "k_proj"], **options)
    model = AutoModelForCausalLM.from_pretrained(
        source, quantization_config=config, device_map="cpu", dtype=torch.float32
    )
    model.save_pretrained(checkpoint)
    weights = {}
    for name, weight in model.named_parameters():
        if hasattr(weight, "quant_state"):
            # Its CPU kernel misreads blocks that cross rows, so it is given one long row.
            state, shape = weight.quant_state, weight.quant_state.shape
            state.shape = torch.Size((1, shape.numel()))
            weights[name] = dequantize_4bit(weight.data, state).reshape(shape)
        elif hasattr(weight, "SCB"):
            weights[name] = int8_vectorwise_dequant(weight.data, weight.SCB)
    return Expected("bitsandbytes", {n.removesuffix(".weight"): w for n, w in weights.items()})


def nf4(source: Path, checkpoint: Path) -> Expected:
    """With double quantization."""
    options = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    return quantize(source, checkpoint, load_in_4bit=True, **options)


def fp4(source: Path, checkpoint: Path) -> Expected:
    """With its bytes labelled as bf16."""
    return quantize(source, checkpoint, load_in_4bit=True, bnb_4bit_quant_storage=torch.bfloat16)


def int8(source: Path, checkpoint: Path) -> Expected:
    return quantize(source, checkpoint, load_in_8bit=True)
