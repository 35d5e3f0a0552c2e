"""Finds the checkpoint of a module's quantized layers, so that an export keeps them exact."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..errors import Error
from .graph.weights import Layer
from .layers import Linear, StandIn, replace_module
from .names import find_renaming, match_linears


@dataclass
class Source:
    """`folder` is None if the modules have only floats."""

    folder: Path | None = None
    layers: dict[str, Layer] = field(default_factory=dict)

    def add(self, folder: Path, layer: Layer) -> StandIn:
        if self.folder not in (None, folder):
            raise Error("the quantized layers of one export must all be of one checkpoint")
        self.folder, self.layers[layer.name] = folder, layer
        return StandIn(layer.name, layer.n, layer.k, layer.has_bias)


def _find_quantization(model: torch.nn.Module) -> Any:
    """The settings, if this is a whole model of transformers or diffusers that is quantized."""
    if not hasattr(model, "save_pretrained"):
        return None
    own = vars(model).get("quantization_config")
    return own or getattr(getattr(model, "config", None), "quantization_config", None)


def _save(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    # A quantizer that runs after loading may leave its settings out of the model's config.
    if "quantization_config" not in json.loads((folder / "config.json").read_text()):
        _find_quantization(model).to_json_file(folder / "quantization_config.json")


def _list_layers(
    root: torch.nn.Module, scratch: Path
) -> Iterator[tuple[torch.nn.Module, str, Path, Layer]]:
    """Each quantized layer, after the module in which it has that path, and its checkpoint."""
    for path, own in root.named_modules(remove_duplicate=False):
        if isinstance(own, Linear):
            if not own.checkpoint:
                raise Error(f"'{path}' does not know its checkpoint; use swap() or load()")
            shape = own.out_features, own.in_features, own.bias is not None
            yield root, path, own.checkpoint, Layer(own.layer, "linear", *shape)
    covered: set[torch.nn.Module] = set()
    for model in root.modules():
        is_swapped = any(isinstance(own, StandIn) for own in model.modules())
        if model in covered or is_swapped or not _find_quantization(model):
            continue
        covered.update(model.modules())
        _save(model, folder := scratch / f"checkpoint-{id(model)}")
        for path, layer in match_linears(model, find_renaming(model), folder).items():
            assert layer.n and layer.k
            yield model, path, folder, Layer(layer.name, "linear", layer.n, layer.k, layer.bias)


@contextlib.contextmanager
def stand_in(modules: Iterable[torch.nn.Module], scratch: Path) -> Iterator[Source]:
    """Meanwhile, each quantized linear layer is one op that names it."""
    source = Source()
    with contextlib.ExitStack() as restore:
        for module in modules:
            for model, path, folder, layer in list(_list_layers(module, scratch)):
                floats = (p.dtype for p in model.parameters() if p.is_floating_point())
                new = source.add(folder, layer).to(next(floats, torch.float32))
                restore.callback(replace_module, model, path, model.get_submodule(path))
                replace_module(model, path, new)
        yield source
