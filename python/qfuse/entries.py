"""The functions of an object that was compiled from MLIR, and the arrays that they take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# By `qfuse_type`. NumPy has no bf16, so such a tensor is its bits.
DTYPES = ("float32", "float16", "uint16", "float64", "bool", "int8", "int16", "int32", "int64")


@dataclass(frozen=True)
class Tensor:
    """As `qfuse_tensor_info`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    rows_per_multiple: int

    def shape_like(self, given: NDArray[Any]) -> tuple[int, ...]:
        """With the dynamic axes of that array, if it has the rank."""
        if given.ndim != len(self.shape):
            return self.shape
        return tuple(n if own < 0 else own for own, n in zip(self.shape, given.shape, strict=True))

    def convert(self, given: NDArray[Any]) -> NDArray[Any] | None:
        """None if that would do more than round floats."""
        if given.dtype.kind not in ("biuf" if self.dtype.kind == "f" else "biu"):
            return None
        array: NDArray[Any] = np.require(given, self.dtype, ["C", "A"])
        if self.dtype == np.uint16:
            return array if given.dtype == np.uint16 else None
        # MLIR's integers have no sign, so an unsigned array of the same width passes as its bits.
        is_same_bits = given.dtype.kind == "u" and given.itemsize == array.itemsize
        is_kept = self.dtype.kind == "f" or (is_same_bits and self.dtype.kind == "i")
        return array if is_kept or np.array_equal(array, given) else None


@dataclass(frozen=True)
class Entry:
    """As `qfuse_entry_info`."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    row_multiple: int
