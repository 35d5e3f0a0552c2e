"""What every contestant offers: copies of one layer's weights, and a way to multiply by them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Call = Callable[[], object]
# A sample of few rows goes through this many weights, so that entering an engine costs little.
SAMPLE_WEIGHTS = 48_000_000
# The rivals' weights repeat after this many rows, which no tile divides.
DISTINCT_ROWS = 61


@dataclass(frozen=True)
class Layer:
    """A group of -1 is a whole channel."""

    n: int
    k: int
    bits: int
    group: int
    offset: str = "bias"

    @property
    def copies(self) -> int:
        """The first is for warming up, and the others are timed."""
        return 1 + min(max(round(SAMPLE_WEIGHTS / (self.n * self.k)), 1), 64)

    @property
    def checked_columns(self) -> NDArray[np.int64]:
        """Some outputs of each row, with those at both edges."""
        edge = np.arange(min(self.n, 32))
        inner = np.random.default_rng(0).integers(0, self.n, 192)
        return np.concatenate([edge, inner, self.n - 1 - edge])

    def repeat_rows(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.resize(rows, (self.n, *rows.shape[1:]))


@dataclass(eq=False)
class Engine(ABC):
    """Engines of one family are its ways to do the same job, of which the fastest counts."""

    family: str
    name: str
    layer: Layer
    # Of one copy, with its scales and offsets.
    weight_bytes: int
    # The last copy's dequantized weights, for the layer's checked columns.
    reference: Floats
    # Of the relative L2 error.
    tolerance: float

    @abstractmethod
    def bind(self, x: Floats, y: Floats, copies: range) -> Call:
        """Prepares a call that quantizes `x` and multiplies it, for each of the copies in turn."""
