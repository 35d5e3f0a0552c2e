"""Checks the engines' outputs, and times them in turns with the probes."""

import functools
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .engine import Engine, Floats, Layer
from .native import allocate
from .probes import READ_STREAMS, Memory, time_peak

# Up to here, a sample is several calls.
FEW_ROWS = 16
# Samples of many rows are long, and steadier for it.
ROUNDS, MANY_ROWS_ROUNDS = 20, 10
# After so many rounds, an engine drops out if its best is so much slower than its family's best.
CUTS = {2: 1.5, 5: 1.15}


@dataclass(eq=False)
class Entry:
    """Anything that is timed. A sample is in seconds per operation, or per byte of a read."""

    family: str
    name: str
    measure: Callable[[], float]
    engine: Engine | None = None
    error: float | None = None
    samples: list[float] = field(default_factory=list)
    is_out: bool = False

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass
class Cell:
    """One line of a table. Its first entry is the one that the others are compared with."""

    isa: str
    layer: Layer
    rows: int
    entries: list[Entry]

    def group_families(self) -> dict[str, list[Entry]]:
        families: dict[str, list[Entry]] = {}
        for entry in self.entries:
            families.setdefault(entry.family, []).append(entry)
        return families


@functools.cache
def _make_buffer(is_input: bool, size: int) -> Floats:
    buffer = allocate(4 * size).view(np.float32)
    if is_input:
        np.random.default_rng(1).standard_normal(size, np.float32, buffer)
    return buffer


def _get_matrix(is_input: bool, rows: int, columns: int) -> Floats:
    """All engines read the same input and write the same output."""
    buffer = _make_buffer(is_input, 1 << (rows * columns - 1).bit_length())
    return buffer[: rows * columns].reshape(rows, columns)


def _check(engine: Engine, x: Floats, y: Floats, calls: int) -> float:
    layer = engine.layer
    y.fill(np.nan)
    engine.bind(x, y, range(layer.copies - calls, layer.copies))()
    expected = x.astype(np.float64) @ engine.reference.T
    error = np.linalg.norm(y[:, layer.checked_columns] - expected) / np.linalg.norm(expected)
    if not (error <= engine.tolerance and np.isfinite(y).all()):
        sys.exit(
            f"error: {engine.family} {engine.name} is wrong at {len(x)} rows of {layer}: "
            f"its error is {error:.1e} against a limit of {engine.tolerance:.0e}, "
            "or an output is not finite"
        )
    return float(error)


class Clock:
    def __init__(self, rounds: int | None) -> None:
        self.rounds, self.memory = rounds, Memory()
        # Of a CPU, that this thread has had while timing.
        self.least_share = 1.0

    def enter(self, engine: Engine, rows: int, copy: int | None = None) -> Entry:
        """A sample takes just that copy if one is given, and else as many as suit the rows."""
        layer = engine.layer
        if copy is None:
            copies = range(1 if rows <= FEW_ROWS else layer.copies - 1, layer.copies)
        else:
            copies = range(copy, copy + 1)
        x, y = _get_matrix(True, rows, layer.k), _get_matrix(False, rows, layer.n)
        error = _check(engine, x, y, len(copies))
        warm_up, run = engine.bind(x[:FEW_ROWS], y[:FEW_ROWS], range(1)), engine.bind(x, y, copies)
        matrices = [(id(engine), copy) for copy in copies]
        self.memory.note(matrices, 0)

        def measure() -> float:
            # Whoever ran before, a sample finds its code and operands cached, and no weights.
            self.memory.take_cold(matrices, engine.weight_bytes)
            y.fill(x.max())
            warm_up()
            start = time.perf_counter()
            run()
            return (time.perf_counter() - start) / (2 * rows * layer.n * layer.k * len(copies))

        return Entry(engine.family, engine.name, measure, engine, error)

    def enter_probes(self, isa: str) -> list[Entry]:
        read = self.memory.read
        return [
            *(Entry("read", f"{n} streams", functools.partial(read, n)) for n in READ_STREAMS),
            *(Entry(kind, isa, functools.partial(time_peak, kind, isa)) for kind in ("dot", "fma")),
        ]

    def time(self, cells: Sequence[Cell]) -> None:
        """A round takes one sample of every entry, in a new order within each cell."""
        rounds = self.rounds or (ROUNDS if cells[0].rows <= FEW_ROWS else MANY_ROWS_ROUNDS)
        shuffle = random.Random(0).sample
        wall, own = time.perf_counter(), time.thread_time()
        for done in range(1, rounds + 1):
            order = (entry for cell in cells for entry in shuffle(cell.entries, len(cell.entries)))
            for entry in dict.fromkeys(order):
                if not entry.is_out:
                    entry.samples.append(entry.measure())
            if done in CUTS:
                for cell in cells:
                    _cut(cell.group_families().values(), CUTS[done])
        share = (time.thread_time() - own) / (time.perf_counter() - wall)
        self.least_share = min(self.least_share, share)


def _cut(families: Iterable[list[Entry]], margin: float) -> None:
    for family in families:
        best = min(min(entry.samples) for entry in family if not entry.is_out)
        for entry in family:
            entry.is_out |= entry.engine is not None and min(entry.samples) > margin * best
