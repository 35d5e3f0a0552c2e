"""A whole module as one object, which needs no PyTorch."""

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import safetensors.torch
import torch
from torch._decomp import get_decompositions
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from ..compiler import Compiled, Options, Source, compile
from ..errors import Error
from .graph.sizes import Unsupported
from .graph.weights import Weights, locate
from .interpreter import Interpreter, find_lowering
from .sources import stand_in

_ALSO_DECOMPOSED = """upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d
    upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d grid_sampler_2d reflection_pad1d
    reflection_pad2d replication_pad1d replication_pad2d replication_pad3d"""


@functools.cache
def _list_decompositions() -> dict[Any, Any]:
    """PyTorch's own ways to write the ops that qfuse lacks in terms of others."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    table = {**torch.export.default_decompositions().materialize(), **more}
    return {op: decompose for op, decompose in table.items() if not find_lowering(op)}


def _trace(module: Module, example: Any, keywords: Any, dynamic_shapes: Any) -> Any:
    """With no op that writes in place, and every op that qfuse has still whole."""
    example = (example,) if isinstance(example, torch.Tensor) else tuple(example)
    seen = set()

    def separate(tensor: torch.Tensor) -> torch.Tensor:
        """The trace would take two inputs that are one tensor to be equal."""
        is_new = id(tensor) not in seen
        seen.add(id(tensor))
        return tensor if is_new else tensor.clone()

    example, keywords = tree_map_only(torch.Tensor, separate, (example, keywords))
    with torch.no_grad():
        program = torch.export.export(
            module, example, keywords, dynamic_shapes=dynamic_shapes, strict=False
        )
        return program.run_decompositions(_list_decompositions())


def _list_entries(module: Any, *arguments: Any) -> dict[str, tuple[Any, ...]]:
    """For each name, the module, its example, its keywords and its dynamic shapes."""
    if not isinstance(module, Mapping):
        return {"main": (module, *arguments)}
    for name, given in zip(("example", "kwargs", "dynamic_shapes"), arguments, strict=True):
        if given is not None and not (isinstance(given, Mapping) and given.keys() <= module.keys()):
            raise Error(f"'{name}' must map the entries' names, which are {sorted(module)}")
    examples, keywords, shapes = (given or {} for given in arguments)
    return {
        name: (own, examples.get(name, ()), keywords.get(name), shapes.get(name))
        for name, own in module.items()
    }


def _save_floats(weights: Weights, file: Path) -> None:
    tensors, seen = weights.list_tensors(), set()
    for name, tensor in tensors.items():
        # safetensors refuses tensors that share their memory.
        if (memory := tensor.untyped_storage().data_ptr()) in seen:
            tensors[name] = tensor.clone()
        seen.add(memory)
    file.parent.mkdir()
    safetensors.torch.save_file(tensors, file)


def export(
    module: Module | Mapping[str, Module],
    example: Any,
    output: Source,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    name: str | None = None,
    force: bool = False,
    **options: Unpack[Options],
) -> Compiled:
    """Compiles what `torch.export.export(module, example, kwargs, dynamic_shapes=...)` traces.

    For several entries, those four are mappings from the entries' names. The other arguments are
    those of `qfuse.compile`.
    """
    if options.get("checkpoint"):
        raise Error("an export takes its weights from the module; swap() gives it a checkpoint's")
    entries = _list_entries(module, example, kwargs, dynamic_shapes)
    prefixes: dict[Module, str] = {}
    for entry, (own, *_) in entries.items():
        prefixes.setdefault(own, f"{entry}.")
    if len(prefixes) == 1:
        prefixes = dict.fromkeys(prefixes, "")

    with tempfile.TemporaryDirectory(prefix="qfuse-") as scratch:
        with stand_in(prefixes, Path(scratch)) as source:
            programs = {entry: _trace(*arguments) for entry, arguments in entries.items()}
            parameters = {
                prefix + path: tensor
                for own, prefix in prefixes.items()
                for path, tensor in [
                    *own.named_parameters(remove_duplicate=False),
                    *own.named_buffers(),
                ]
            }
        weights, functions = Weights(parameters, source.layers, set(entries)), []
        for entry, program in programs.items():
            try:
                interpreter = Interpreter(program, entry, prefixes[entries[entry][0]], weights)
                interpreter.run()
                functions.append(interpreter.function.spell())
            except Unsupported as reason:
                raise Error(f"cannot export the entry '{entry}': {reason}") from None

        # Beside a quantized checkpoint, the few float layers go into the text.
        checkpoint, graph, place = source.folder, Path(scratch, "graph.mlir"), locate(str(output))
        with graph.open("w") as file:
            print("module {", file=file)
            for layer in weights.layers.values():
                print(layer.spell(with_values=checkpoint is not None), place, file=file)
            file.writelines([*functions, f"}} {place}\n", *weights.spell_resources()])
        if not checkpoint and weights.layers:
            checkpoint = Path(scratch, "floats", "model.safetensors")
            _save_floats(weights, checkpoint)
        options["checkpoint"] = checkpoint
        return compile(graph, output, name=name, force=force, **options)
