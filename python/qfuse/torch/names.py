"""Which of a model's modules each layer of a checkpoint belongs to."""

import difflib
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from ..errors import Error
from ..planning import PlannedLayer, plan

Rename = Callable[[str], str]

RENAME_NOTE = "\nnote: 'rename' turns the checkpoint's names into the model's"


def find_renaming(model: torch.nn.Module) -> Rename:
    """What transformers does to the name of a tensor or a layer when it loads this model."""
    if not isinstance(model, getattr(sys.modules.get("transformers"), "PreTrainedModel", ())):
        return str
    try:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming, rename_source_key
    except ImportError:  # Before version 5, its modules have the names of its checkpoints.
        return str
    # The other conversions also change the tensors.
    renamings = [c for c in get_model_conversion_mapping(model) if isinstance(c, WeightRenaming)]
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers()]
    known = {name: True for name, _ in tensors}
    known |= {f"{path}.weight": True for path, _ in model.named_modules(remove_duplicate=False)}

    def rename(name: str) -> str:
        # The patterns are for tensors, so a layer goes by its weight.
        for suffix in ("", ".weight"):
            for own in (renamings, []):
                new = rename_source_key(name + suffix, own, [], model.base_model_prefix, known)[0]
                if new in known:
                    return str(new).removesuffix(suffix)
        return name

    return rename


def match_linears(model: torch.nn.Module, rename: Rename, folder: Path) -> dict[str, PlannedLayer]:
    """The checkpoint's layer for each of the model's paths that takes a kernel."""
    layers = [layer for layer in plan(folder, model="none").layers.values() if layer.quantized]
    modules = dict(model.named_modules(remove_duplicate=False))
    # A head that is tied to an embedding is stored only as that.
    sharers: dict[int, list[str]] = {}
    for path, module in modules.items():
        if isinstance(weight := getattr(module, "weight", None), torch.nn.Parameter):
            sharers.setdefault(id(weight), []).append(path)
    stored = {rename(layer.name) for layer in layers}

    matches = {}
    for layer in layers:
        if (own := rename(layer.name)) not in modules:
            near = "".join(f", but '{p}'" for p in difflib.get_close_matches(own, modules, 1))
            raise Error(
                f"{folder}: '{layer.name}' is quantized, and the model has no module '{own}'{near}"
                + RENAME_NOTE
            )
        tied = sharers.get(id(getattr(modules[own], "weight", None)), [])
        for path in [own, *(path for path in tied if path not in stored)]:
            module = modules[path]
            if layer.kind == "convolution" or isinstance(module, torch.nn.Embedding):
                continue
            shape = getattr(module, "out_features", None), getattr(module, "in_features", None)
            if shape != (layer.n, layer.k):
                raise Error(
                    f"{folder}: '{layer.name}' is a linear layer of {layer.n} x {layer.k}, and the "
                    f"model's '{path}' is {type(module).__name__}({module.extra_repr()})"
                )
            if any(hasattr(inner, "in_features") for inner in list(module.modules())[1:]):
                raise Error(
                    f"{folder}: the model's '{path}' holds other linear layers, which swapping "
                    "it would drop\nnote: merge an adapter before quantizing"
                )
            if path != own and getattr(module, "bias", None) is not None:
                continue  # The embedding's kernel would not add it.
            if getattr(module, "bias", None) is not None and not layer.bias:
                raise Error(f"{folder}: '{layer.name}' has no bias, and the model's '{path}' has")
            matches[path] = layer
    if not matches:
        raise Error(f"{folder} has no quantized linear layer")
    return matches
