"""qfuse's kernels, from `qfuse compile` and through the C API."""

import ctypes
import functools
import json
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import host
from .engine import Call, Engine, Floats, Layer
from .native import allocate, load_loops, pointer

# What docs/c-api.md promises.
INT8_TOLERANCE, F32_TOLERANCE = 1e-2, 1e-5


@dataclass(frozen=True)
class Build:
    """One way to compile and run the layers. Any number of them can be timed together."""

    label: str
    compiler: str
    flags: tuple[str, ...] = ()
    threads: int = 1

    def flags_for(self, isa: str) -> list[str]:
        if any(flag.startswith("--target") for flag in self.flags):
            return [*self.flags]
        return [*self.flags, f"--target={host.qfuse_target(isa)}"]


class _Options(ctypes.Structure):
    _fields_ = (("size", ctypes.c_uint32), ("threads", ctypes.c_int32))


def _name(layer: Layer, copy: int | str) -> str:
    return f"w{layer.n}x{layer.k}_{layer.bits}_{max(layer.group, 0)}.{copy}"


def describe_layer(layer: Layer, copies: int | str) -> list[str]:
    scheme = f"bits:{layer.bits},group:{layer.group},offset:{layer.offset}"
    prefix = _name(layer, "").replace(".", r"\.")
    return [f"--layer={_name(layer, copies)}={layer.n}x{layer.k}", f"--set=^{prefix}={scheme}"]


def run_compiler(compiler: str, command: str, flags: Sequence[str], output: Path) -> None:
    config = output.with_name("config.json")
    config.write_text(json.dumps({"quantization": {"bits": 4, "group_size": 64}}))
    arguments = [command, str(config), "--scale-type=f16", "--random-weights=1", *flags]
    done = subprocess.run([compiler, *arguments, "-o", output], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}error: '{compiler} {command}' failed")


@functools.cache
def dequantize(compiler: str, layer: Layer) -> Floats:
    """An engine's reference. Random weights depend only on the seed and on a layer's name."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights.safetensors"
        run_compiler(compiler, "dequantize", describe_layer(layer, layer.copies - 1), path)
        start = path.stat().st_size - 4 * layer.n * layer.k
        weights = np.memmap(path, np.float32, "r", start, (layer.n, layer.k))
        return np.array(weights[layer.checked_columns])


class Model:
    """All the layers' copies in one library, so that they share a workspace as a model's do."""

    def __init__(self, build: Build, isa: str, layers: Sequence[Layer]) -> None:
        self.build, self.handle = build, c_void_p()
        flags = build.flags_for(isa)
        for layer in layers:
            flags += describe_layer(layer, f"{{0..{layer.copies - 1}}}")
        with tempfile.TemporaryDirectory() as folder:
            library, weights = Path(folder) / "model.so", Path(folder) / "model.qfw"
            run_compiler(build.compiler, "compile", flags, library)
            self.api = api = ctypes.CDLL(str(library))
            self.weights = allocate(weights.stat().st_size)
            with weights.open("rb") as file:
                file.readinto(self.weights.data)
        api.qfuse_last_error.restype = api.qfuse_model_variant.restype = c_char_p
        memory = pointer(self.weights), c_size_t(self.weights.size)
        options = byref(_Options(ctypes.sizeof(_Options), build.threads))
        if api.qfuse_model_open_memory(api.model_module, *memory, options, byref(self.handle)):
            sys.exit(f"error: {api.qfuse_last_error().decode()}")
        weakref.finalize(self, api.qfuse_model_close, self.handle)
        for layer in layers:  # A first use checks the weights, which must not be timed.
            for copy in range(layer.copies):
                api.qfuse_linear(self.handle, _name(layer, copy).encode(), None, c_int64(0), None)


class QfuseEngine(Engine):
    def __init__(self, model: Model, layer: Layer, family: str = "") -> None:
        build, self.model = model.build, model
        groups = 1 if layer.group < 0 else -(-layer.k // layer.group)
        group_bytes = 2 if layer.offset == "none" else 4
        super().__init__(
            family or build.label,
            model.api.qfuse_model_variant(model.handle).decode(),
            layer,
            layer.n * layer.k * layer.bits // 8 + layer.n * groups * group_bytes,
            dequantize(build.compiler, layer),
            F32_TOLERANCE if "--activations=f32" in build.flags else INT8_TOLERANCE,
        )

    def bind(self, x: Floats, y: Floats, copies: range) -> Call:
        names = (c_char_p * len(copies))(*(_name(self.layer, copy).encode() for copy in copies))
        layers = self.model.handle, names, c_int64(len(copies))
        operands = pointer(x), c_int64(len(x)), pointer(y)
        linear = self.model.api.qfuse_linear
        return functools.partial(load_loops().callEach, linear, *layers, *operands)
