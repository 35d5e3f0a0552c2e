"""Runs quantized Hugging Face checkpoints through the qfuse compiler."""

from .cache import find_checkpoint, load
from .capi import Context, Error, ImageFeatures, Model, Status, Tower
from .encoding import Encoder, Encoding

__all__ = [
    "Context",
    "Encoder",
    "Encoding",
    "Error",
    "ImageFeatures",
    "Model",
    "Status",
    "Tower",
    "find_checkpoint",
    "load",
]
