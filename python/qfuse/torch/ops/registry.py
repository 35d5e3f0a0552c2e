"""Which function lowers each op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ..graph.function import Function
from ..graph.scalars import get_kind
from ..graph.sizes import Shape
from ..graph.tensors import Tensor


@dataclass(frozen=True)
class Call:
    """One use of an op. `shape` and `dtype` are those of its first result."""

    function: Function
    module: str
    shape: Shape
    dtype: torch.dtype
    # For each message, a tensor of integers that is 1 wherever it applies.
    faults: list[tuple[str, Tensor]]

    @property
    def kind(self) -> str:
        return get_kind(self.dtype)


# Each takes a `Call`, and then all arguments of the op's schema in their order.
Lowering = TypeVar("Lowering", bound=Callable[..., Any])
LOWERINGS: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """A name with no namespace is ATen's, and one with no overload stands for all."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update({name if "::" in name else f"aten::{name}": lowering for name in names})
        return lowering

    return register
