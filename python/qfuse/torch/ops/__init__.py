"""PyTorch's ops on the tensors of a graph. Each file adds its own to `LOWERINGS`."""

from . import attention, convolutions, gathers, norms, pointwise, products, reductions, views
from .registry import LOWERINGS, Call

__all__ = [
    "LOWERINGS",
    "Call",
    "attention",
    "convolutions",
    "gathers",
    "norms",
    "pointwise",
    "products",
    "reductions",
    "views",
]
