"""What is kept of a timed cell, which is also what the JSON holds."""

from dataclasses import asdict, dataclass

from .engine import Layer
from .timing import Cell, Entry


@dataclass
class Speed:
    """Rates are in 1e9 per second: bytes for a read probe, and else operations."""

    name: str
    median: float
    best: float
    samples: int
    # For engines, and not for probes.
    weight_bytes: int | None
    error: float | None


@dataclass
class Result:
    isa: str
    layer: Layer
    rows: int
    # The fastest of each family, beginning with the one that the others are compared with.
    engines: dict[str, Speed]
    probes: dict[str, Speed]
    # A family's slower ways, of which some were dropped after a few samples.
    slower: dict[str, list[Speed]]

    @property
    def ours(self) -> Speed:
        return next(iter(self.engines.values()))

    def intensity(self, speed: Speed) -> float:
        """Operations per byte of weights."""
        assert speed.weight_bytes
        return 2 * self.rows * self.layer.n * self.layer.k / speed.weight_bytes

    @property
    def bandwidth(self) -> float:
        return self.ours.median / self.intensity(self.ours)

    def to_json(self) -> dict[str, object]:
        """The entry in results.json, where the engines' key is "sides"."""
        entry = {"sides" if key == "engines" else key: value for key, value in asdict(self).items()}
        return entry | {"ratios": self.compare(), "ratios_of_bests": self.compare("best")}

    def compare(self, statistic: str = "median") -> dict[str, float]:
        """Our speed over that of each probe and each other engine."""
        ours, others = getattr(self.ours, statistic), self.probes | self.engines
        return {
            family: ours / getattr(speed, statistic) / self._per_unit(family)
            for family, speed in others.items()
            if speed is not self.ours
        }

    def _per_unit(self, family: str) -> float:
        return self.intensity(self.ours) if family == "read" else 1


def _rate(entry: Entry) -> Speed:
    size = entry.engine.weight_bytes if entry.engine else None
    median, best = 1e-9 / entry.median, 1e-9 / min(entry.samples)
    return Speed(entry.name, median, best, len(entry.samples), size, entry.error)


def summarize(cell: Cell) -> Result:
    result = Result(cell.isa, cell.layer, cell.rows, {}, {}, {})
    for family, entries in cell.group_families().items():
        fastest, *slower = sorted(entries, key=lambda entry: (entry.is_out, entry.median))
        (result.engines if fastest.engine else result.probes)[family] = _rate(fastest)
        if slower:
            result.slower[family] = [_rate(entry) for entry in slower]
    return result
