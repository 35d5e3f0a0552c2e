"""The modules that take the place of quantized linear layers."""

import itertools
import weakref
from pathlib import Path
from typing import NoReturn

import torch

from ..capi import Model
from ..errors import Error

# An op's arguments cannot be objects, so it finds its model by a number.
_models: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()
_numbers = itertools.count()


@torch.library.custom_op("qfuse::linear", mutates_args=(), device_types="cpu")
def _linear(x: torch.Tensor, model: int, layer: str, n: int) -> torch.Tensor:
    y = torch.empty((*x.shape[:-1], n), dtype=torch.float32)
    _models[model].linear(layer, x.detach().float().numpy(), out=y.numpy())
    return y.to(x.dtype)


@_linear.register_fake
def _shape_linear(x: torch.Tensor, model: int, layer: str, n: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], n))


class StandIn(torch.nn.Module):
    """A checkpoint's layer, which can be traced but has no kernel to run."""

    def __init__(self, layer: str, n: int, k: int, bias: bool) -> None:
        super().__init__()
        self.layer, self.out_features, self.in_features, self._number = layer, n, k, -1
        # Empty, for the models that ask for a layer's type and device, or whether it has a bias.
        self.register_buffer("weight", torch.empty(0), persistent=False)
        self.register_buffer("bias", torch.empty(0) if bias else None, persistent=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return _linear(input, self._number, self.layer, self.out_features)


class Linear(StandIn):
    """A compiled layer with its bias, for inference on the CPU. It keeps its input's float type."""

    def __init__(
        self, model: Model, layer: str, bias: bool = False, checkpoint: Path | None = None
    ) -> None:
        super().__init__(layer, model.layers[layer].n, model.layers[layer].k, bias)
        self.checkpoint, self._model, self._number = checkpoint, model, next(_numbers)
        _models[self._number] = model

    def _save_to_state_dict(self, _destination: object, prefix: str, _keep: object) -> NoReturn:
        """Refuses, since float weights would contradict the config that is saved with them."""
        raise Error(
            f"'{prefix.removesuffix('.') or self.layer}' is a compiled layer, whose weights "
            "state_dict() cannot give, so the model cannot be saved\n"
            "note: copy the checkpoint that it came from; named_parameters() gives the rest"
        )

    def extra_repr(self) -> str:
        layer = self._model.layers[self.layer]
        return f"in_features={layer.k}, out_features={layer.n}, bits={layer.bits}"


def replace_module(model: torch.nn.Module, path: str, new: torch.nn.Module) -> None:
    parent, _, child = path.rpartition(".")
    model.get_submodule(parent).add_module(child, new)
