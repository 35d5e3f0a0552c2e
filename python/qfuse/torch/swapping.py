"""Puts compiled kernels in the place of a PyTorch model's quantized linear layers."""

import itertools
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

import safetensors
import torch

from ..compiler import CompilerWarning, Options, Source, run_on
from ..errors import Error
from ..hub import find_checkpoint
from ..loading import CachedModel, load_checkpoint
from ..planning import plan
from .layers import Linear, replace_module
from .names import RENAME_NOTE, Rename, find_renaming, match_linears

Module = TypeVar("Module", bound=torch.nn.Module)


def _select(names: Iterable[str]) -> list[str]:
    """Few patterns that match all these names."""
    return sorted({"^" + re.sub(r"\d+", r"\\d+", re.escape(name)) + "$" for name in names})


def _find_folder(checkpoint: Source) -> Path:
    if not (path := find_checkpoint(checkpoint)).is_dir():
        raise Error(f"{path}: a GGUF file's tensors have other names and orders than PyTorch's")
    return path


def _swap(
    model: torch.nn.Module,
    folder: Path,
    activations: Literal["int8", "f32"],
    threads: int | None,
    rename: Rename,
) -> tuple[list[str], CachedModel]:
    matches = match_linears(model, rename, folder)
    only = _select(layer.name for layer in matches.values())
    options: Options = {"model": "none", "only": only, "activations": activations}
    threads = torch.get_num_threads() if threads is None else threads
    compiled = load_checkpoint(folder, threads, options)
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    for path, layer in matches.items():
        linear = Linear(compiled, layer.name, layer.bias, folder.absolute())
        replace_module(model, path, linear.to(dtype).train(model.training))
    return list(matches), compiled


def swap(
    model: torch.nn.Module,
    checkpoint: Source,
    *,
    activations: Literal["int8", "f32"] = "int8",
    threads: int | None = None,
    rename: Rename | None = None,
) -> list[str]:
    """Replaces the modules that the checkpoint has as quantized linears, and returns their paths.

    The weights come from the checkpoint's files, not from the model. `rename` turns the
    checkpoint's names into the model's, by default as transformers would. `threads` is by default
    PyTorch's own count.
    """
    rename = rename or find_renaming(model)
    return _swap(model, _find_folder(checkpoint), activations, threads, rename)[0]


def _read_tensors(
    files: Iterable[Path], is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, torch.Tensor]]:
    for file in files:
        with safetensors.safe_open(file, "pt") as tensors:
            for name in filter(is_wanted, tensors.keys()):
                yield name, tensors.get_tensor(name)


def _list_owners(name: str) -> list[str]:
    """The paths of the modules around a tensor, from the outermost."""
    return list(itertools.accumulate(name.split(".")[:-1], "{}.{}".format))


def _read_rest(folder: Path, shards: list[Path], swapped: set[str]) -> dict[str, torch.Tensor]:
    """All but those layers. Quantized embeddings and convolutions become floats."""
    layers = plan(folder, model="none").layers.values()
    quantized = {layer.name for layer in layers if layer.quantized}

    def is_plain(name: str) -> bool:
        owners = _list_owners(name)
        is_bias = name.endswith(".bias") and owners[-1] not in swapped
        return is_bias or quantized.isdisjoint(owners)

    # The compiler may have opened a second set of weights, only to prefer the usual one.
    shards = sorted(shards, key=lambda file: file.name.startswith(("model", "diffusion_pytorch")))
    tensors = dict(_read_tensors(shards, is_plain))
    if others := quantized - swapped:
        with tempfile.TemporaryDirectory() as scratch:
            file, names = Path(scratch, "floats.safetensors"), {f"{n}.weight" for n in others}
            run_on("dequantize", folder, {"model": "none", "only": _select(others)}, "-o", file)
            tensors.update(_read_tensors([file], names.__contains__))
    return tensors


def load(
    build: Callable[[], Module],
    checkpoint: Source,
    *,
    activations: Literal["int8", "f32"] = "int8",
    threads: int | None = None,
    rename: Rename | None = None,
) -> Module:
    """Has `build` make the float model with no memory for its parameters, and fills it.

    So this needs none of the quantizer's own code. The options are those of `swap`.
    """

    def hollow(_: torch.nn.Module, __: str, new: torch.nn.Parameter) -> torch.nn.Parameter | None:
        # Tied parameters must stay one object. Buffers stay real, since few are stored.
        return None if new.is_meta else torch.nn.Parameter(new.to("meta"), requires_grad=False)

    with torch.nn.modules.module.register_module_parameter_registration_hook(hollow):
        model = build()
    model.eval()
    folder, rename = _find_folder(checkpoint), rename or find_renaming(model)
    places, unused = model.state_dict(keep_vars=True), []
    swapped, compiled = _swap(model, folder, activations, threads, rename)
    paths = set(swapped)
    places = {name: place for name, place in places.items() if paths.isdisjoint(_list_owners(name))}
    names = {model.get_submodule(path).layer for path in paths}
    rest = _read_rest(folder, compiled.shards, {name for name in names if rename(name) in paths})

    for name, tensor in rest.items():
        if (place := places.get(rename(name))) is None:
            unused.append(name)
        elif place.shape != tensor.shape:
            raise Error(
                f"{folder}: '{name}' has shape {list(tensor.shape)}, and the model's has "
                f"{list(place.shape)}"
            )
        elif place.is_meta:
            filled = torch.nn.Parameter(tensor.to(place.dtype), requires_grad=False)
            torch.utils.swap_tensors(place, filled)
        else:
            place.copy_(tensor)
    if missing := [name for name, place in places.items() if place.is_meta]:
        hint = f", and it has no place for '{unused[0]}'{RENAME_NOTE}" if unused else ""
        raise Error(f"{folder}: missing tensor '{missing[0]}', which the model needs{hint}")
    if unused:
        message = f"{folder}: the model has no place for {len(unused)} tensors: '{unused[0]}', ..."
        warnings.warn(message, CompilerWarning, stacklevel=2)
    return model
