"""The hand-written kernels, built from a folder that is not part of this repository."""

import ctypes
import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import host
from .engine import DISTINCT_ROWS, Call, Engine, Floats, Layer
from .native import HERE, allocate, build_library, pointer

WIDTHS, GROUP, TOLERANCE = (2, 3, 4, 5, 6, 8), 64, 1e-2
SOURCES = "yardstick.h", "layout.h", "avx2.cpp", "avx512.cpp", "pack.cpp"


class Yardstick:
    def __init__(self, folder: Path, isa: str) -> None:
        command = [
            shutil.which("clang++-22") or "clang++",
            "-std=c++20",
            f"-march={'native' if host.is_native(isa) or isa == 'avx512' else 'haswell'}",
            "-ftls-model=initial-exec",
            f"-I{folder}",
        ]
        sources = [HERE.parent / "YardstickEngine.cpp", *(folder / name for name in SOURCES)]
        self.library = build_library(command, sources)
        self.library.yardstickBytes.restype = ctypes.c_size_t

    def make_engines(self, layer: Layer) -> Iterator[Engine]:
        if layer.bits in WIDTHS and layer.group == GROUP and layer.n % 64 == layer.k % 64 == 0:
            yield YardstickEngine(self.library, layer)


class YardstickEngine(Engine):
    def __init__(self, library: ctypes.CDLL, layer: Layer) -> None:
        self.library, self.shape = library, (layer.bits, layer.n, layer.k)
        random, levels = np.random.default_rng(0), 1 << layer.bits
        groups = DISTINCT_ROWS, layer.k // GROUP
        codes = random.integers(0, levels, (*groups, GROUP), np.uint8)
        scales = (random.uniform(0.8, 1.2, (*groups, 1)) / levels).astype(np.float16)
        biases = random.uniform(-0.6, -0.4, (*groups, 1)).astype(np.float16)
        weights = (codes.astype(np.float32) * scales + biases).reshape(DISTINCT_ROWS, -1)

        size = library.yardstickBytes(*self.shape)
        self.packed = allocate(layer.copies * size).reshape(layer.copies, size)
        parts = (pointer(layer.repeat_rows(part)) for part in (codes, scales, biases))
        library.yardstickPack(*self.shape, *parts, pointer(self.packed))
        self.packed[1:] = self.packed[0]
        reference = weights[layer.checked_columns % DISTINCT_ROWS]
        super().__init__("yardstick", "", layer, size, reference, TOLERANCE)

    def bind(self, x: Floats, y: Floats, copies: range) -> Call:
        weights = pointer(self.packed[copies.start]), len(copies)
        operands = pointer(x), len(x), pointer(y)
        return functools.partial(self.library.yardstickMatmuls, *self.shape, *weights, *operands)
