"""Checkpoints written by SDNQ. It is GPL: we call its public interface and nothing more."""

from pathlib import Path

import torch
from sdnq import SDNQConfig, load_sdnq_model, save_sdnq_model
from transformers import AutoModelForCausalLM

from producers.fixture import VOCABULARY, Expected, save_float_model, weight_of


def quantize(source: Path, checkpoint: Path, config: SDNQConfig) -> Expected:
    model = AutoModelForCausalLM.from_pretrained(source, quantization_config=config)
    save_sdnq_model(model, str(checkpoint))
    return dequantize(checkpoint)


def dequantize(checkpoint: Path) -> Expected:
    model = load_sdnq_model(str(checkpoint), dtype=torch.float32, dequantize_fp32=True)
    weights = {}
    for name, module in model.named_modules():
        if not hasattr(module, "scale"):
            continue
        # The sum takes the factors' type, and widening them is exact.
        for factor in (module.svd_up, module.svd_down):
            if factor is not None:
                factor.data = factor.data.float()
        if module is model.get_input_embeddings():
            weights[name] = module(torch.arange(VOCABULARY)).detach()
        else:
            weights[name] = weight_of(module, module.in_features)
    return Expected("sdnq", weights)


def uint4(source: Path, checkpoint: Path) -> Expected:
    """down_proj has K = 202, so two groups of 101: the second starts in the middle of a byte."""
    save_float_model(source, "qwen3", hidden=128, mlp=202)
    config = SDNQConfig(weights_dtype="uint4", group_size=64, minimum_allowed_numel=0)
    return quantize(source, checkpoint, config)


def mixed(source: Path, checkpoint: Path) -> Expected:
    """Every integer type up to 8 bits, automatic groups, bf16 scales and a quantized embedding."""
    save_float_model(source, "llama", hidden=64, mlp=96, layers=3)
    # Layer 0 is signed and layer 1 unsigned. The name int1 is an alias of uint1.
    widths = {"k_proj": 1, "gate_proj": 2, "down_proj": 3, "q_proj": 5, "up_proj": 6}
    widths |= {"o_proj": 7, "v_proj": 8}
    dtypes = {
        f"{kind}{bits}": [f"model.layers.{layer}.*.{projection}"]
        for layer, kind in enumerate(["int", "uint"])
        for projection, bits in widths.items()
    }
    # Layer 2 has the other rules. The floor raises q_proj and leaves the wider v_proj alone.
    attention = "model.layers.2.self_attn"
    dtypes["minimum_6bit"] = [f"{attention}.q_proj.weight", f"{attention}.v_proj.weight"]
    config = SDNQConfig(
        weights_dtype="int4",
        group_size=0,
        dequantize_fp32=False,
        quant_embedding=True,
        add_skip_keys=False,  # The default skip list has the embedding, even an untied one.
        minimum_allowed_numel=0,
        modules_dtype_dict=dtypes,
        modules_quant_config={
            f"{attention}.v_proj.weight": {"weights_dtype": "int8", "group_size": 16},
            ".model.layers.2.mlp.down": {"weights_dtype": "uint4", "group_size": 32},
        },
    )
    return quantize(source, checkpoint, config)


def options(source: Path, checkpoint: Path) -> Expected:
    """A whole model with SVD and Hadamard terms in every layer, the embedding included."""
    save_float_model(source, "llama", hidden=64, mlp=96)
    config = SDNQConfig(
        weights_dtype="uint4",
        use_svd=True,
        svd_rank=4,
        use_hadamard=True,
        quant_embedding=True,
        add_skip_keys=False,
        minimum_allowed_numel=0,
    )
    return quantize(source, checkpoint, config)
