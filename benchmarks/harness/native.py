"""Memory and small libraries for the engines that are called through ctypes."""

import ctypes
import functools
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import host

HERE = Path(__file__).parent
PAGE_BYTES = 4096


def allocate(size: int) -> NDArray[np.uint8]:
    """Aligned to a page, and from malloc's heap as the rivals' memory is."""
    memory = np.empty(size + PAGE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % PAGE_BYTES :][:size]


def pointer(array: NDArray[np.generic]) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


def build_library(command: list[str], sources: list[Path]) -> ctypes.CDLL:
    """It is kept in the Python environment, for this CPU. Sources may include headers."""
    digest = hashlib.sha256(repr([command, host.describe_cpu()]).encode())
    for source in sources:
        digest.update(source.read_bytes())
    library = Path(sys.prefix) / f"{sources[0].stem}-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        units = [str(source) for source in sources if source.suffix != ".h"]
        partial = library.with_suffix(f".{os.getpid()}")
        subprocess.check_call([*command, *units, "-O3", "-shared", "-fPIC", f"-o{partial}"])
        partial.rename(library)
    return ctypes.CDLL(str(library))


@functools.cache
def load_loops() -> ctypes.CDLL:
    return build_library(["cc", "-march=native"], [HERE / "Loops.c"])
