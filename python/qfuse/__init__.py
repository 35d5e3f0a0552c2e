"""Runs quantized Hugging Face checkpoints through the qfuse compiler."""

from .cache import find_checkpoint, load
from .capi import Context, Error, Model, Status

__all__ = ["Context", "Error", "Model", "Status", "find_checkpoint", "load"]
