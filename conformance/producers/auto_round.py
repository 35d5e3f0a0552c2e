"""Checkpoints written by AutoRound, rounding to nearest so that no data set is needed."""

from pathlib import Path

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


def quantize(source: Path, checkpoint: Path, *, sym: bool, packing: str = "auto_round") -> None:
    save_float_model(source, "llama", hidden=64, mlp=128)
    AutoRound(
        str(source),
        bits=4,
        group_size=32,
        sym=sym,
        layer_config={name: dict(override) for name, override in OVERRIDES.items()},
        iters=0,
        disable_opt_rtn=True,
        device_map="cpu",
        amp=False,  # Otherwise the result depends on whether this CPU has bf16 instructions.
    ).quantize_and_save(str(checkpoint), format=packing)


def quantize_real_model(source: Path, checkpoint: Path) -> None:
    AutoRound(
        str(source),
        bits=4,
        group_size=32,
        iters=0,
        disable_opt_rtn=True,
        device_map="cpu",
        amp=False,
    ).quantize_and_save(str(checkpoint), format="auto_round")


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


def asymmetric_gptq(source: Path, checkpoint: Path) -> Expected:
    """The same weights as `asymmetric`, with each zero point stored less one."""
    quantize(source, checkpoint, sym=False, packing="auto_round:auto_gptq")
    # AutoRound's PyTorch backend does not load this form, so it reads the plain twin instead.
    return asymmetric(source, checkpoint.with_name("plain"))
