"""Draws each engine's speed under the machine's two limits."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .results import Result

TITLES = {
    "amx": "AMX",
    "avx512": "AVX-512 VNNI",
    "avx512bw": "AVX-512 without VNNI",
    "avxvnni": "AVX-VNNI",
    "avx2": "AVX2",
    "onnxruntime": "ONNX Runtime",
    "yardstick": "hand-written",
}
# Colours that stay apart for the colour-blind, each with its own marker.
STYLES = {
    "qfuse": {"color": "#0072b2", "marker": "o", "zorder": 4},
    "yardstick": {"color": "#555555", "marker": "+", "zorder": 5},
    "ggml": {"color": "#e69f00", "marker": "s", "zorder": 3},
    "onnxruntime": {"color": "#009e73", "marker": "^", "zorder": 3},
}


def _draw_panel(axes: Any, results: Sequence[Result]) -> None:
    read, peak = (
        statistics.median(result.probes[probe].median for result in results)
        for probe in ("read", "dot")
    )
    ours = [result.intensity(result.ours) for result in results]
    reach = np.sort([min(ours) / 1.6, peak / read, max(ours) * 1.6])
    axes.loglog(reach, np.minimum(reach * read, peak), color="black", linewidth=1)
    limits = f"streaming read {read:.0f} GB/s, dot-product peak {peak:.0f} GOP/s"
    axes.set_title(f"{TITLES[results[0].isa]}\n{limits}", fontsize=10)

    for family in dict.fromkeys(family for result in results for family in result.engines):
        speeds = [
            (result, result.engines[family]) for result in results if family in result.engines
        ]
        points = [(result.intensity(speed), speed.median) for result, speed in speeds]
        style = STYLES.get(family, {"marker": "x"})
        axes.scatter(*zip(*points, strict=True), s=24, label=TITLES.get(family, family), **style)
    for rows in dict.fromkeys(result.rows for result in results):
        middle = statistics.median(r.intensity(r.ours) for r in results if r.rows == rows)
        text = f"{rows} row{'s' * (rows > 1)}"
        axes.text(middle, 0.02, text, ha="center", transform=axes.get_xaxis_transform())

    axes.set_xlabel("Operations per byte of weights")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.margins(x=0, y=0.1)
    axes.grid(color="#e5e5e5")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Sequence[Result], cpu: str, path: Path) -> None:
    """Of the first shape and group, with a point for each width."""
    first = results[0].layer
    results = [
        result
        for result in results
        if (result.layer.n, result.layer.k, result.layer.group) == (first.n, first.k, first.group)
    ]
    isas = list(dict.fromkeys(result.isa for result in results))
    figure = Figure((10, 4.6), layout="constrained")
    panels = figure.subplots(1, len(isas), sharey=True, squeeze=False)[0]
    for axes, isa in zip(panels, isas, strict=True):
        _draw_panel(axes, [result for result in results if result.isa == isa])
    panels[0].set_ylabel("GOP/s")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    widths = ", ".join(map(str, sorted({result.layer.bits for result in results}, reverse=True)))
    figure.suptitle(
        f"{first.n} x {first.k} at {widths} bits from left to right, on one thread of {cpu}",
        fontsize=11,
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "qfuse"}):
        figure.savefig(path, metadata={"Date": None})
