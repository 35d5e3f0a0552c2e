"""The tiles that a compiler chooses, and the candidates to set against them."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from .engine import Layer
from .qfuse_engine import Build, describe_layer, run_compiler

PANEL_STRIPS, MOST_ROWS = 4, 64


@dataclass(frozen=True)
class Tile:
    """The fields of a `#qfuse.tile`."""

    rows: int
    strips: int = 1
    staging: str = "none"
    repeat: int = 1
    chains: int = 1
    unroll: int = 1
    prefetch: int = 0
    l2_bits: int = 0
    tail: int = 0

    def __str__(self) -> str:
        usual = asdict(Tile(0))
        return ",".join(f"{k}={v}" for k, v in asdict(self).items() if v != usual[k])

    def takes(self, rows: int) -> bool:
        return self.staging == "panel" or rows <= self.rows * self.repeat

    def is_valid(self) -> bool:
        return (
            all(1 <= count <= 32 for count in (self.rows, self.repeat, self.chains, self.unroll))
            and 1 <= self.strips * (self.repeat if self.staging == "panel" else 1) <= PANEL_STRIPS
            and self.rows % (self.tail or 1) == 0
        )

    def spell_for(self, rows: int) -> str | None:
        """The value of a flag that gives this tile those rows, if it can take them."""
        if self.staging == "panel" or (self.staging == "none" and rows > self.rows):
            return str(self) if self.staging == "panel" or self.rows % 2 == 0 else None
        tile = replace(self, repeat=-(-rows // self.rows))
        return f"{tile};{LAST}" if rows <= MOST_ROWS and tile.is_valid() else None


# Ends a list whose other tile takes the rows.
LAST = Tile(rows=2, staging="panel")
# For a CPU that does without one.
PANEL = Tile(rows=6, strips=4, staging="panel", unroll=2, prefetch=2048, tail=2)


def read_tiles(build: Build, isa: str, layer: Layer) -> list[Tile]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.mlir"
        flags = [*build.flags_for(isa), *describe_layer(layer, 0), "--stop-after=schedule"]
        run_compiler(build.compiler, "compile", flags, path)
        kernel = next(line for line in path.read_text().splitlines() if "qfuse.kernel" in line)
    tiles = []
    for text in re.findall(r"#qfuse\.tile<(.*?)>", kernel):
        fields = dict(re.findall(r"(\w+) = (\w+)", text))
        staging = fields.pop("staging", "none")
        tiles.append(Tile(staging=staging, **{k: int(v) for k, v in fields.items()}))
    return tiles


def _vary(tiles: list[Tile], rows: int) -> Iterator[Tile]:
    index = next((i for i, tile in enumerate(tiles) if tile.takes(rows)), len(tiles) - 1)
    own = tiles[index]
    for field in ("chains", "unroll", "prefetch"):
        value = getattr(own, field)
        yield from (replace(own, **{field: other}) for other in (value // 2, 2 * value))
    yield replace(own, l2_bits=0 if own.l2_bits else 8)
    for strips in (own.strips // 2, 2 * own.strips):
        repeat = own.repeat * own.strips // max(strips, 1) if own.staging == "panel" else own.repeat
        yield replace(own, strips=strips, repeat=repeat)
    if rows > own.rows:
        yield from (replace(own, rows=height) for height in (own.rows - 2, own.rows + 2))

    # The crossovers.
    yield from tiles[max(index - 1, 0) : index]
    yield from tiles[index + 1 : index + 2]
    if rows > own.rows and tiles[-1].staging != "panel":
        yield PANEL


def list_candidates(tiles: list[Tile], rows: int) -> dict[Tile, str]:
    """Each differs from the usual tile for `rows` in one choice. A value is that of its flag."""
    flags = {tile: tile.spell_for(rows) for tile in _vary(tiles, rows) if tile.is_valid()}
    return {tile: flag for tile, flag in flags.items() if flag}
