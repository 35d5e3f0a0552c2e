"""The producers, for models that transformers has no class of, or stores in another way."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
import torch
from auto_round import AutoRound
from auto_round_extension.torch.qlinear_torch_zp import QuantLinear
from producers.fixture import weight_of
from safetensors.torch import load_file
from transformers import PreTrainedConfig, PreTrainedModel

from families.weights import Config, Tensors, make_tokenizer, save


def convert_with_mlx(
    checkpoint: Path, config: Config, floats: Tensors, choose: Callable[..., Any] | None = None
) -> Any:
    """Returns mlx-lm's own model of what it saved, dequantized to float32."""
    source = save(Path("float").resolve(), config, floats)
    mlx_lm.convert(str(source), str(checkpoint), quantize=True, quant_predicate=choose)
    model, _ = mlx_lm.utils.load_model(checkpoint)
    model.set_dtype(mx.float32)
    return mlx_lm.utils.dequantize_model(model)


def _make_skeleton(floats: Tensors) -> Any:
    """Modules with these tensors and no forward pass, which rounding to nearest does not need."""
    model = PreTrainedModel(PreTrainedConfig())
    for name, tensor in floats.items():
        *path, last = name.split(".")
        is_linear = tensor.ndim == 2 and last == "weight" and "embed" not in name
        module = model
        for depth, step in enumerate(path, 1):
            if not hasattr(module, step):
                if is_linear and depth == len(path):
                    child = torch.nn.Linear(tensor.shape[1], tensor.shape[0], bias=False)
                else:
                    child = torch.nn.ModuleList() if step == "layers" else torch.nn.Module()
                module.add_module(step, child)
            module = getattr(module, step)
        module.register_parameter(last, torch.nn.Parameter(tensor.float()))
    model.post_init()  # It draws weights of its own.
    model.load_state_dict(floats)
    return model


def round_with_auto_round(
    checkpoint: Path,
    config: Config,
    floats: Tensors,
    group: int,
    widths: Mapping[str, int],
    **options: Any,
) -> Tensors:
    """Symmetric, and 4 bits but for the modules in `widths`. Returns the dequantized tensors."""
    rounder = AutoRound(
        _make_skeleton(floats),
        make_tokenizer(),
        bits=4,
        group_size=group,
        sym=True,
        layer_config={name: {"bits": bits} for name, bits in widths.items()},
        iters=0,
        disable_opt_rtn=True,
        device_map="cpu",
        amp=False,
        **options,
    )
    rounder.quantize_and_save("rounded", format="auto_round")
    rounded = next(Path("rounded").rglob("model.safetensors"))
    settings = json.loads(rounded.with_name("quantization_config.json").read_text())
    # It ran in float32, to which the tensors that it left alone were widened.
    stored = {name: floats.get(name, tensor) for name, tensor in load_file(rounded).items()}
    save(checkpoint, config | {"quantization_config": settings}, stored)

    dequantized = dict(floats)
    for name in (name.removesuffix(".qweight") for name in stored if name.endswith(".qweight")):
        n, k = floats[f"{name}.weight"].shape
        layer = QuantLinear(widths.get(name, 4), group, k, n, False)
        layer.load_state_dict({part: stored[f"{name}.{part}"] for part in layer.state_dict()})
        weight = dequantized[f"{name}.weight"] = weight_of(layer.float(), k)
        assert torch.dist(weight, floats[f"{name}.weight"]) < 0.6 * weight.norm(), name
    return dequantized
