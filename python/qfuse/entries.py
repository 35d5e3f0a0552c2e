"""The functions of an object that was compiled from MLIR, and the arrays that they take."""

from collections.abc import Sequence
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

    def shape_for(self, multiples: int) -> tuple[int, ...]:
        return tuple(multiples * self.rows_per_multiple if n < 0 else n for n in self.shape)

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

    def count_rows(self, arrays: Sequence[NDArray[Any]]) -> int:
        """Those of the first input that is dynamic; 0 if there is none."""
        for tensor, array in zip(self.inputs, arrays, strict=True):
            if -1 in tensor.shape and array.ndim == len(tensor.shape):
                return int(array.shape[tensor.shape.index(-1)])
        return 0
