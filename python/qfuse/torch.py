"""Puts compiled kernels in the place of a PyTorch model's quantized linear layers."""

import difflib
import itertools
import re
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, NoReturn, TypeVar

import safetensors
import torch

from .capi import Model
from .compiler import CompilerWarning, Options, Source, run_on
from .errors import Error
from .hub import find_checkpoint
from .loading import CachedModel, load_checkpoint
from .planning import PlannedLayer, plan

__all__ = ["Linear", "load", "swap"]

Module = TypeVar("Module", bound=torch.nn.Module)
Rename = Callable[[str], str]

_RENAME = "\nnote: 'rename' turns the checkpoint's names into the model's"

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


class Linear(torch.nn.Module):
    """A compiled layer with its bias, for inference on the CPU. It keeps its input's float type."""

    def __init__(self, model: Model, layer: str, bias: bool = False) -> None:
        super().__init__()
        self.layer = layer
        self.out_features, self.in_features = model.layers[layer].n, model.layers[layer].k
        self._model, self._number = model, next(_numbers)
        _models[self._number] = model
        # Empty, for the models that ask for a layer's type and device, or whether it has a bias.
        self.register_buffer("weight", torch.empty(0), persistent=False)
        self.register_buffer("bias", torch.empty(0) if bias else None, persistent=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return _linear(input, self._number, self.layer, self.out_features)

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


def _select(names: Iterable[str]) -> list[str]:
    """Few patterns that match all these names."""
    return sorted({"^" + re.sub(r"\d+", r"\\d+", re.escape(name)) + "$" for name in names})


def _match_linears(
    model: torch.nn.Module, layers: list[PlannedLayer], rename: Rename, folder: Path
) -> dict[str, PlannedLayer]:
    """The checkpoint's layer for each of the model's paths that takes a kernel."""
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
                + _RENAME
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
    layers = [layer for layer in plan(folder, model="none").layers.values() if layer.quantized]
    matches = _match_linears(model, layers, rename, folder)
    only = _select(layer.name for layer in matches.values())
    options: Options = {"model": "none", "only": only, "activations": activations}
    threads = torch.get_num_threads() if threads is None else threads
    compiled = load_checkpoint(folder, threads, options)
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    for path, layer in matches.items():
        parent, _, child = path.rpartition(".")
        linear = Linear(compiled, layer.name, layer.bias).to(dtype).train(model.training)
        model.get_submodule(parent).add_module(child, linear)
    return list(matches), compiled


def swap(
    model: torch.nn.Module,
    checkpoint: Source,
    *,
    activations: Literal["int8", "f32"] = "int8",
    threads: int | None = None,
    rename: Rename = str,
) -> list[str]:
    """Replaces the modules that the checkpoint has as quantized linears, and returns their paths.

    The weights come from the checkpoint's files, not from the model. `rename` turns the
    checkpoint's names into the model's, and `threads` is by default PyTorch's own count.
    """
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
    rename: Rename = str,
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
    folder = _find_folder(checkpoint)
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
        hint = f", and it has no place for '{unused[0]}'{_RENAME}" if unused else ""
        raise Error(f"{folder}: missing tensor '{missing[0]}', which the model needs{hint}")
    if unused:
        message = f"{folder}: the model has no place for {len(unused)} tensors: '{unused[0]}', ..."
        warnings.warn(message, CompilerWarning, stacklevel=2)
    return model
