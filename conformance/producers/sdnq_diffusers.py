"""Diffusers components written by SDNQ. It is GPL: we call its public interface alone."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from diffusers import ConfigMixin, FluxTransformer2DModel, ModelMixin
from diffusers.configuration_utils import register_to_config
from sdnq import load_sdnq_model, save_sdnq_model, sdnq_post_load_quant

from producers.fixture import Expected

Options = dict[str, Any]
CONVOLUTIONS: dict[str, Callable[[], Any]] = {
    "line": lambda: torch.nn.Conv1d(32, 4, 3),
    "plane": lambda: torch.nn.Conv2d(32, 4, (3, 2)),
    "point": lambda: torch.nn.Conv2d(32, 4, 1),
    "spread": lambda: torch.nn.ConvTranspose2d(32, 32, (1, 2)),
}


class Layers(ModelMixin, ConfigMixin):  # type: ignore[misc]
    """Unconnected layers. A name starts with its kind of convolution, or else is a linear's."""

    @register_to_config  # type: ignore[misc]
    def __init__(self, names: list[str], n: int, k: int) -> None:
        super().__init__()
        for name in names:
            make = CONVOLUTIONS.get(name.split("_")[0], lambda: torch.nn.Linear(k, n))
            self.add_module(name, make())


def probe(module: Any) -> torch.Tensor:
    """A layer's weight in its own shape, from its outputs for one-hot inputs."""
    module.bias = None
    if hasattr(module, "in_features"):
        # SDNQ quantizes 32 rows or more, and spoils a float32 weight by using it.
        rows = torch.eye(module.in_features).split(16)
        return torch.cat([deepcopy(module)(some) for some in rows]).detach().T
    if module.transposed:
        spread: torch.Tensor = module(torch.eye(module.in_channels)[..., None, None]).detach()
        return spread
    shape = (module.in_channels, *module.kernel_size)
    inputs = torch.eye(torch.Size(shape).numel()).reshape(-1, *shape)
    return torch.cat([module(x[None]).flatten(1) for x in inputs]).detach().T.reshape(-1, *shape)


def quantize(model: Any, checkpoint: Path, **options: Any) -> Expected:
    model = sdnq_post_load_quant(model, minimum_allowed_numel=0, **options)
    save_sdnq_model(model, str(checkpoint))
    model = load_sdnq_model(str(checkpoint), type(model), dtype=torch.float32)
    weights = {name: probe(m) for name, m in model.named_modules() if hasattr(m, "svd_up")}
    return Expected("sdnq", weights)


def quantize_each(
    checkpoint: Path, layers: dict[str, Options], n: int, k: int, **options: Any
) -> Expected:
    own = {f"{name}.weight": layer for name, layer in layers.items()}
    model = Layers(list(layers), n, k)
    return quantize(model, checkpoint, add_skip_keys=False, modules_quant_config=own, **options)


def types(_source: Path, checkpoint: Path) -> Expected:
    """Minifloats of each width and exponent, torch's own floats, and the wide integers."""
    names = [f"{sign}fp{bits}" for sign in ("", "u") for bits in (*range(2, 9), 11, 16)]
    names += ["fp1", "float4_e3m0fn", "float4_e1m2fn", "float6_e5m0fn", "float7_e2m4fn"]
    names += ["float8_e4m3fn_sdnq", "float8_e5m2fn", "float8_e3m5fnu", "float8_e5m2"]
    names += ["float8_e4m3fnuz", "float8_e5m2fnuz", "bf16", "fp32", "uint16", "uint32"]
    names += [f"int{bits}" for bits in range(9, 17)]
    layers = {name: {"weights_dtype": name} for name in names}
    return quantize_each(checkpoint, layers, 4, 64, group_size=32)


def storage(_source: Path, checkpoint: Path) -> Expected:
    """Each option that changes the tensors, or the way from them to a weight."""
    svd, matmul = {"use_svd": True, "svd_rank": 3}, {"use_quantized_matmul": True}
    codebook = {"use_codebook": True, "group_size": 48}
    layers: dict[str, Options] = {
        "transposed": {"weights_dtype": "int8", **matmul},
        "transposed_uint8": {"weights_dtype": "uint8", **matmul},
        "transposed_fp8_svd": {"weights_dtype": "fp8", **matmul, **svd},
        "transposed_svd_alone": {**matmul, **svd},
        "matmul_by_row": {"weights_dtype": "int6", **matmul},
        "svd": svd,
        "hadamard_16": {"use_hadamard": True, "hadamard_group_size": 16},
        "hadamard_32_svd": {"use_hadamard": True, **svd},
        "codebook": codebook,
        "codebook_3_by_row": {"weights_dtype": "uint3", **codebook, "group_size": -1},
        "codebook_2_by_tensor": {"weights_dtype": "uint2", **codebook, "group_size": -2},
        "by_tensor": {"group_size": -2},
        "by_tensor_int8": {"weights_dtype": "int8", "group_size": -2},
    }
    return quantize_each(checkpoint, layers, 32, 96, weights_dtype="uint4")


def convolutions(_source: Path, checkpoint: Path) -> Expected:
    grouped = {"weights_dtype": "uint4", "group_size": 16}
    layers: dict[str, Options] = {kind: {} for kind in CONVOLUTIONS}
    layers |= {f"{kind}_grouped": grouped for kind in ("line", "plane", "point")}
    layers |= {
        f"{kind}_svd": {"weights_dtype": "int4", "use_svd": True, "svd_rank": 2}
        for kind in ("plane", "spread")
    }
    return quantize_each(checkpoint, layers, 0, 0, quant_conv=True)


def flux(_source: Path, checkpoint: Path) -> Expected:
    """A diffusion transformer, with SDNQ's own choice of layers to skip."""
    model = FluxTransformer2DModel(
        in_channels=4,
        num_layers=0,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=8,
        pooled_projection_dim=8,
        axes_dims_rope=(4, 4, 8),
    )
    return quantize(model.to(torch.bfloat16), checkpoint, weights_dtype="uint4")
