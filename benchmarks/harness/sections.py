"""What is measured: each section makes cells, and has the clock time them."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, product

from .engine import Engine, Layer
from .probes import PEAK_STEPS, time_peak
from .qfuse_engine import Build, Model, QfuseEngine, dequantize
from .results import Result, summarize
from .timing import Cell, Clock, Entry

# N and K of a layer that every block of the model has.
SHAPES = {
    "qwen3.5": (6144, 2048),  # Qwen3.5-2B: gate and up.
    "internvl": (4096, 2048),  # InternVL2.5-2B: q, k and v.
    "qwen3-vl": (1024, 5120),  # Qwen3-VL-32B: k and v.
    "step-3.5": (1280, 4096),  # Step-3.5-Flash: an expert's gate and up.
    "vision": (3456, 1152),  # Qwen3-VL's tower: q, k and v.
}
# N, K and the group of an irregular layer, and of its regular neighbour.
NEIGHBOURS = {
    (1152, 4304, 269): (1152, 4352, 256),
    (4099, 2048, 64): (4096, 2048, 64),
    (4096, 2048, 32): (4096, 2048, 64),
}
CLIFF_ROWS = range(1, 129)
Rival = Callable[[Layer], Iterable[Engine]]


@dataclass
class Plan:
    """Shapes, groups and rows are None where each section takes its own default."""

    clock: Clock
    builds: Sequence[Build]
    # For each instruction set. ggml's types bring their own groups, so it is apart.
    rivals: dict[str, list[Rival]]
    ggml: dict[str, Rival]
    widths: Sequence[int]
    offset: str
    shapes: Sequence[tuple[int, int]] | None
    groups: Sequence[int] | None
    rows: Sequence[int] | None

    def list_layers(self, shapes: Iterable[str], groups: Sequence[int]) -> list[Layer]:
        sizes = self.shapes or [SHAPES[name] for name in shapes]
        choices = product(sizes, self.widths, self.groups or groups)
        return [Layer(n, k, bits, group, self.offset) for (n, k), bits, group in choices]

    def compile(self, builds: Sequence[Build], layers: Sequence[Layer]) -> dict[str, list[Model]]:
        """For each instruction set. All of it is done before anything is timed."""
        _say(f"compiling {len(layers)} layers")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            models = {
                isa: [pool.submit(Model, build, isa, layers) for build in builds]
                for isa in self.rivals
            }
            compilers = {build.compiler for build in builds}
            list(pool.map(lambda job: dequantize(*job), product(compilers, layers)))
        return {isa: [model.result() for model in pending] for isa, pending in models.items()}

    def time(self, cells: Sequence[Cell]) -> Iterator[Result]:
        first, last = cells[0], cells[-1]
        rows = f"{first.rows} to {last.rows}" if first.rows != last.rows else first.rows
        _say(f"timing {first.isa}, {first.layer.n} x {first.layer.k}, rows: {rows}")
        self.clock.time(cells)
        return map(summarize, cells)

    def race(
        self, isa: str, engines: dict[Layer, list[Engine]], rows: Sequence[int] = (1, 8, 512)
    ) -> Iterator[Result]:
        """A width's groups have the same probes, and time an engine that they share only once."""
        for count in self.rows or rows:
            enter = functools.cache(functools.partial(self.clock.enter, rows=count))
            cells = []
            for _, layers in groupby(engines, lambda layer: layer.bits):
                probes = self.clock.enter_probes(isa)
                for layer in layers:
                    cells.append(Cell(isa, layer, count, [*map(enter, engines[layer]), *probes]))
            yield from self.time(cells)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _split_shapes(layers: Iterable[Layer]) -> list[list[Layer]]:
    return [list(same) for _, same in groupby(layers, lambda layer: (layer.n, layer.k))]


def kernels(plan: Plan) -> Iterator[Result]:
    """Against the rivals, streaming read and the dot-product peak."""
    layers = plan.list_layers(SHAPES, [64, 128])
    for isa, models in plan.compile(plan.builds, layers).items():
        for shape in _split_shapes(layers):
            engines: dict[Layer, list[Engine]] = {}
            ggml: dict[int, list[Engine]] = {}
            for layer in shape:
                if isa in plan.ggml and layer.bits not in ggml:
                    ggml[layer.bits] = list(plan.ggml[isa](layer))
                engines[layer] = [QfuseEngine(model, layer) for model in models]
                engines[layer] += [engine for rival in plan.rivals[isa] for engine in rival(layer)]
                engines[layer] += ggml.get(layer.bits, [])
            yield from plan.race(isa, engines)


def cliff(plan: Plan) -> Iterator[Result]:
    """The rise in time per row, from each count of rows to the next."""
    layers = plan.list_layers(["step-3.5"], [64])
    for isa, models in plan.compile(plan.builds, layers).items():
        engines = {layer: [QfuseEngine(model, layer) for model in models] for layer in layers}
        cells = []
        # In this order, and with a copy for each count, the engines keep each other's weights cold.
        for rows, layer in product(plan.rows or CLIFF_ROWS, layers):
            copy = 1 + rows % (layer.copies - 1)
            entries = [plan.clock.enter(engine, rows, copy) for engine in engines[layer]]
            cells.append(Cell(isa, layer, rows, entries))
        yield from plan.time(cells)


def irregular(plan: Plan) -> Iterator[Result]:
    """Group 269, odd N and group 32, against regular neighbours by operations per second."""
    pairs = {
        Layer(n, k, bits, group, plan.offset): Layer(*other[:2], bits, other[2], plan.offset)
        for ((n, k, group), other), bits in product(NEIGHBOURS.items(), plan.widths)
    }
    layers = list(dict.fromkeys([*pairs, *pairs.values()]))
    for isa, models in plan.compile(plan.builds, layers).items():
        # Two layers have one neighbour, whose weights the clock must know as the same.
        regular = {other: QfuseEngine(models[0], other, "regular") for other in pairs.values()}
        for shape in _split_shapes(pairs):
            engines: dict[Layer, list[Engine]] = {
                layer: [*(QfuseEngine(model, layer) for model in models), regular[pairs[layer]]]
                for layer in shape
            }
            yield from plan.race(isa, engines)


def threads(plan: Plan) -> Iterator[Result]:
    """Two threads against one, beside the dot-product probe's own scaling."""
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("error: timing two threads needs two CPUs")
    builds = [replace(build, threads=2) for build in plan.builds]
    builds.append(replace(plan.builds[0], label="one thread"))
    layers = plan.list_layers(["qwen3.5"], [64])
    for isa, models in plan.compile(builds, layers).items():
        for rows in plan.rows or (1, 8, 512):
            cells = []
            for layer in layers:
                entries = [plan.clock.enter(QfuseEngine(model, layer), rows) for model in models]
                for family, count in (("dot", 2), ("dot, one thread", 1)):
                    # Long samples hide the start of a thread.
                    probe = functools.partial(time_peak, "dot", isa, count, 5 * PEAK_STEPS)
                    entries.append(Entry(family, isa, probe))
                cells.append(Cell(isa, layer, rows, entries))
            yield from plan.time(cells)


def f32(plan: Plan) -> Iterator[Result]:
    """f32 activations, against streaming read and the FMA peak."""
    builds = [replace(build, flags=(*build.flags, "--activations=f32")) for build in plan.builds]
    layers = plan.list_layers(["qwen3.5"], [64])
    for isa, models in plan.compile(builds, layers).items():
        for shape in _split_shapes(layers):
            engines: dict[Layer, list[Engine]] = {
                layer: [QfuseEngine(model, layer) for model in models] for layer in shape
            }
            yield from plan.race(isa, engines, (1, 512))


SECTIONS = {section.__name__: section for section in (kernels, cliff, irregular, threads, f32)}
