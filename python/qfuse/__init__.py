"""Compiles quantized Hugging Face checkpoints into fused kernels, and runs them."""

from .capi import Context, Error, ImageFeatures, Layer, Model, Status, Tower
from .compiler import Compiled, CompilerWarning, Options, compile, opt
from .encoding import Encoder, Encoding
from .hub import find_checkpoint
from .loading import load
from .planning import Plan, PlannedLayer, plan

__all__ = [
    "Compiled",
    "CompilerWarning",
    "Context",
    "Encoder",
    "Encoding",
    "Error",
    "ImageFeatures",
    "Layer",
    "Model",
    "Options",
    "Plan",
    "PlannedLayer",
    "Status",
    "Tower",
    "compile",
    "find_checkpoint",
    "load",
    "opt",
    "plan",
]
