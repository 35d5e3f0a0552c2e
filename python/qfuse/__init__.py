"""Compiles quantized Hugging Face checkpoints into fused kernels, and runs them."""

from .capi import Error, ImageFeatures, Layer, Model, Status, Tower
from .compiler import Compiled, CompilerWarning, Options, compile, opt
from .contexts import Cache, Context, Output, eval_greedy, eval_many
from .encoding import Encoder, Encoding
from .entries import Entry, Tensor
from .hub import find_checkpoint
from .loading import load
from .planning import Plan, PlannedLayer, plan

__all__ = [
    "Cache",
    "Compiled",
    "CompilerWarning",
    "Context",
    "Encoder",
    "Encoding",
    "Entry",
    "Error",
    "ImageFeatures",
    "Layer",
    "Model",
    "Options",
    "Output",
    "Plan",
    "PlannedLayer",
    "Status",
    "Tensor",
    "Tower",
    "compile",
    "eval_greedy",
    "eval_many",
    "find_checkpoint",
    "load",
    "opt",
    "plan",
]
