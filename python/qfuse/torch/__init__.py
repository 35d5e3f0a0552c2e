"""PyTorch modules on qfuse: their quantized layers in place, or the whole module as an object."""

from .exporting import export
from .layers import Linear
from .swapping import load, swap

__all__ = ["Linear", "export", "load", "swap"]
