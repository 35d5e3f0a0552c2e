"""Each section's results as Markdown tables."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from . import host
from .results import Result

Row = dict[str, str]
CLIFF = 0.1


def _format_table(rows: Iterable[Row]) -> str:
    rows = list(rows)
    widths: dict[str, int] = {}
    for row in rows:
        for column, text in row.items():
            widths[column] = max(widths.get(column, len(column)), len(text), 3)
    header = {column: column for column in widths}
    rule = {column: "-" * (width - 1) + ":" for column, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row.get(name, "").rjust(width) for name, width in widths.items()) + " |"
        for row in (header, rule, *rows)
    )


def _label(result: Result) -> Row:
    layer = result.layer
    return {
        "ISA": result.isa,
        "Rows": str(result.rows),
        "Bits": str(layer.bits),
        "Group": str(layer.group),
        "N x K": f"{layer.n} x {layer.k}",
    }


def _list_figures(result: Result, peak: str) -> dict[str, float]:
    ratios = result.compare()
    figures = {"GB/s": result.bandwidth, "GOP/s": result.ours.median}
    figures |= {"Of read": ratios["read"], "Of peak": ratios[peak]}
    return figures | {f"vs {name}": ratios[name] for name in list(result.engines)[1:]}


def _format_figure(column: str, value: float) -> str:
    return format(value, {"GB": ".1f", "GO": ".0f", "Of": ".0%", "vs": ".2f"}[column[:2]])


def _list_cells(results: Sequence[Result], peak: str) -> Iterator[Row]:
    for result in results:
        figures = _list_figures(result, peak)
        row = _label(result) | {name: _format_figure(name, figures[name]) for name in figures}
        yield row | (
            {"ggml's type": result.engines["ggml"].name} if "ggml" in result.engines else {}
        )


def _list_means(results: Sequence[Result], peak: str) -> Iterator[Row]:
    shapes: dict[tuple[tuple[str, str], ...], dict[str, list[float]]] = {}
    for result in results:
        label = tuple(item for item in _label(result).items() if item[0] != "N x K")
        for name, value in _list_figures(result, peak).items():
            shapes.setdefault(label, defaultdict(list))[name].append(value)
    for label, figures in shapes.items():
        row = dict(label)
        for name, values in figures.items():
            row[name] = _format_figure(name, statistics.geometric_mean(values))
            if not name.endswith("/s"):
                row[name] += f" ({_format_figure(name, min(values))})"
        yield row


def _list_limits(results: Sequence[Result]) -> Iterator[Row]:
    titles = {"read": "Read, GB/s", "dot": "Dot peak, GOP/s", "fma": "FMA peak, GOP/s"}
    for isa in dict.fromkeys(result.isa for result in results):
        row = {"ISA": isa}
        for probe, title in titles.items():
            rates = [result.probes[probe].median for result in results if result.isa == isa]
            row[title] = f"{statistics.median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"
        yield row


def _list_cliffs(results: Sequence[Result]) -> Iterator[Row]:
    for isa, layer in dict.fromkeys((result.isa, result.layer) for result in results):
        scan = [result for result in results if (result.isa, result.layer) == (isa, layer)]
        for engine in scan[0].engines:
            steps = pairwise(sorted(scan, key=lambda result: result.rows))
            rises = {
                b.rows: a.engines[engine].median / b.engines[engine].median - 1 for a, b in steps
            }
            worst = sorted(rises.items(), key=lambda item: -item[1])[:1]
            cliffs = [item for item in rises.items() if item[1] > CLIFF]
            row = {name: text for name, text in _label(scan[0]).items() if name != "Rows"}
            row["Engine"] = engine
            for title, items in (("Worst, at rows", worst), (f"Over {CLIFF:.0%}", cliffs)):
                row[title] = ", ".join(f"{rise:+.0%} at {rows}" for rows, rise in items)
            yield row


def _list_scalings(results: Sequence[Result]) -> Iterator[Row]:
    for result in results:
        ratios = result.compare()
        probe = result.probes["dot"].median / result.probes["dot, one thread"].median
        row = _label(result) | {"GOP/s": f"{result.ours.median:.0f}"}
        row |= {f"vs {name}": f"{ratios[name]:.2f}" for name in list(result.engines)[1:]}
        yield row | {
            "Probe's scaling": f"{probe:.2f}",
            "Of it": f"{ratios['one thread'] / probe:.0%}",
        }


def format_section(section: str, results: Sequence[Result]) -> str:
    if section == "cliff":
        return _format_table(_list_cliffs(results))
    results = sorted(results, key=lambda result: (host.ISAS.index(result.isa), result.rows))
    if section == "threads":
        return _format_table(_list_scalings(results))
    peak = "fma" if section == "f32" else "dot"
    parts = [_format_table(_list_cells(results, peak))]
    if section != "irregular" and len({(result.layer.n, result.layer.k) for result in results}) > 1:
        parts.append("Geometric means over the shapes, with the worst shape in brackets:")
        parts.append(_format_table(_list_means(results, peak)))
    return "\n\n".join([*parts, _format_table(_list_limits(results))])
