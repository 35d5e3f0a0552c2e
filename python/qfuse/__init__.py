"""Compiles quantized Hugging Face checkpoints into fused kernels, and runs them."""

from .capi import ImageFeatures, Layer, Model, Tower
from .compiler import Compiled, CompilerWarning, Options, compile, opt
from .contexts import Cache, Context, Output, eval_greedy, eval_many
from .encoding import Encoder, Encoding
from .entries import Entry, Tensor
from .errors import Error, Status
from .hub import find_checkpoint
from .loading import load
from .own_text import Answer, Thought
from .passages import Embedding
from .planning import Plan, PlannedLayer, plan

__all__ = [
    "Answer",
    "Cache",
    "Compiled",
    "CompilerWarning",
    "Context",
    "Embedding",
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
    "Thought",
    "Tower",
    "compile",
    "eval_greedy",
    "eval_many",
    "find_checkpoint",
    "load",
    "opt",
    "plan",
]
