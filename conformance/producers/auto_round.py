"""Checkpoints written by AutoRound, rounding to nearest so that no data set is needed."""

from pathlib import Path
from typing import Any

from auto_round import AutoRound
from transformers import AutoModelForCausalLM, AutoRoundConfig

from producers.fixture import Expected, save_float_model, weight_of

# Everything else is 4 bits in groups of 32. The last key is a pattern, the others exact names.
OVERRIDES = {
    "model.layers.0.self_attn.q_proj": {"bits": 2},
    "model.layers.0.self_attn.k_proj": {"bits": 16},
    "model.layers.0.self_attn.v_proj": {"bits": 8},
    "down_proj": {"bits": 3, "group_size": 64},
}


def make_rounder(source: Path, **options: Any) -> Any:
    # With `amp` the result would depend on whether this CPU has bf16 instructions.
    return AutoRound(
        str(source), iters=0, disable_opt_rtn=True, device_map="cpu", amp=False, **options
    )


def quantize(source: Path, checkpoint: Path, *, sym: bool, packing: str = "auto_round") -> None:
    save_float_model(source, "llama", hidden=64, mlp=128)
    layers = {name: dict(override) for name, override in OVERRIDES.items()}
    rounder = make_rounder(source, bits=4, group_size=32, sym=sym, layer_config=layers)
    rounder.quantize_and_save(str(checkpoint), format=packing)


def quantize_real_model(source: Path, checkpoint: Path) -> None:
    rounder = make_rounder(source, bits=4, group_size=32)
    rounder.quantize_and_save(str(checkpoint), format="auto_round")


def dequantize(checkpoint: Path) -> Expected:
    model = AutoModelForCausalLM.from_pretrained(
        checkpoint, quantization_config=AutoRoundConfig(backend="torch")
    )
    # Products take the scales' type, and widening them is exact.
    weights = {
        name: weight_of(module.float(), module.infeatures)
        for name, module in model.named_modules()
        if hasattr(module, "qweight")
    }
    return Expected("auto-round", weights)


def symmetric(source: Path, checkpoint: Path) -> Expected:
    """Saved as auto_round:auto_gptq, which stores each zero point less one."""
    quantize(source, checkpoint, sym=True)
    return dequantize(checkpoint)


def asymmetric(source: Path, checkpoint: Path) -> Expected:
    """Saved as plain auto_round, which stores zero points as they are."""
    quantize(source, checkpoint, sym=False)
    return dequantize(checkpoint)


def quantize_plainly(source: Path, checkpoint: Path, packing: str, **options: Any) -> Expected:
    """Expects the weights as they were just before packing: rounded, and in floats."""
    save_float_model(source, "llama", hidden=64, mlp=64)
    rounder = make_rounder(source, **options)
    model, _ = rounder.quantize()
    weights = {
        n: m.weight.data.float().clone() for n, m in model.named_modules() if n.endswith("_proj")
    }
    rounder.save_quantized(str(checkpoint), format=packing)
    return Expected("auto-round", weights, rounding="float16")


def awq(source: Path, checkpoint: Path) -> Expected:
    """It packs this form only as it goes, so the twin of `gptqmodel` has the expected weights."""
    save_float_model(source, "llama", hidden=64, mlp=64)
    rounder = make_rounder(source, group_size=32, sym=False)
    rounder.quantize_and_save(str(checkpoint), format="auto_round:auto_awq")
    return gptqmodel(source, checkpoint.with_name("twin"))


def gptqmodel(source: Path, checkpoint: Path) -> Expected:
    return quantize_plainly(source, checkpoint, "auto_round:gptqmodel", group_size=32, sym=False)


def mxfp4(source: Path, checkpoint: Path) -> Expected:
    return quantize_plainly(source, checkpoint, "auto_round", scheme="MXFP4")


def fp8(source: Path, checkpoint: Path) -> Expected:
    return quantize_plainly(source, checkpoint, "auto_round", scheme="FPW8A16")


def asymmetric_gptq(source: Path, checkpoint: Path) -> Expected:
    """The same weights as `asymmetric`, with each zero point stored less one."""
    quantize(source, checkpoint, sym=False, packing="auto_round:auto_gptq")
    # AutoRound's PyTorch backend does not load this form, so it reads the plain twin instead.
    return asymmetric(source, checkpoint.with_name("plain"))
