"""Compares an exported object with the module that it came from."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import qfuse
import qfuse.torch
import torch
from torch.utils._pytree import tree_leaves

# Of the largest difference, relative to the largest value.
FLOAT_LIMIT = 1e-4


class Calling(torch.nn.Module):
    """A function of some tensors, which may use `inner` as its first argument."""

    def __init__(self, function: Callable[..., Any], inner: torch.nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*([] if self.inner is None else [self.inner]), *inputs)


def measure(found: Any, expected: torch.Tensor) -> float:
    wanted = expected.double().numpy()
    if found.shape != wanted.shape or not np.array_equal(np.isfinite(found), np.isfinite(wanted)):
        return np.inf
    finite = np.isfinite(wanted)
    largest = np.abs(wanted[finite]).max(initial=1e-30)
    return float(np.abs(found[finite] - wanted[finite]).max(initial=0) / largest)


def find_varying(calls: Sequence[Sequence[torch.Tensor]]) -> list[dict[int, Any]]:
    """For `dynamic_shapes`, the axes in which these arguments differ."""
    varying = []
    for tensors in zip(*calls, strict=True):
        axes = enumerate(zip(*(tensor.shape for tensor in tensors), strict=True))
        varying.append({a: torch.export.Dim.DYNAMIC for a, sizes in axes if len(set(sizes)) > 1})
    return varying


def compare(module: Calling, calls: Sequence[Sequence[torch.Tensor]], library: Path) -> float:
    """Exports with the first call's arguments, and returns the worst difference of all calls."""
    shapes = {"inputs": tuple(find_varying(calls))}
    qfuse.torch.export(module.eval(), tuple(calls[0]), library, dynamic_shapes=shapes)
    model, worst = qfuse.load(library), 0.0
    for inputs in calls:
        pairs = zip(model.run(*inputs), tree_leaves(module(*inputs)), strict=True)
        worst = max(worst, *(measure(found, expected) for found, expected in pairs))
    return worst
