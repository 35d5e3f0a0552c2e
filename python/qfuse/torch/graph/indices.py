"""Places in a tensor, as sums of counters.

A reshape divides a place by an axis. Where that cuts through a loop, the loop is split in two, so
that the place stays a sum. The compiler then sees which reads are contiguous, and which stay
within a row.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from .sizes import Size, divide, is_at_most, is_static, to_size


@dataclass(frozen=True)
class Counter:
    """Takes values from 0 to under `extent`. `name` is a string if the formula computes it."""

    name: Hashable
    extent: Size


class Split(Exception):
    """Asks for the formula anew, with this loop as two, of which the second counts to `inner`."""

    def __init__(self, counter: Counter, inner: Size) -> None:
        self.counter, self.inner = counter, inner


class Index:
    """`offset`, plus each counter times its step."""

    def __init__(self, terms: Iterable[tuple[Counter, Size]] = (), offset: Size = 0) -> None:
        steps: dict[Counter, Size] = {}
        for counter, step in terms:
            steps[counter] = to_size(steps.get(counter, 0) + step)
        self.steps = {c: step for c, step in steps.items() if step != 0 and c.extent != 1}
        self.offset = to_size(offset)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and (self.steps, self.offset) == (other.steps, other.offset)

    def __hash__(self) -> int:
        return hash((frozenset(self.steps.items()), self.offset))

    def __add__(self, other: "Index | Size") -> "Index":
        other = other if isinstance(other, Index) else Index(offset=other)
        return Index([*self.steps.items(), *other.steps.items()], self.offset + other.offset)

    def __mul__(self, factor: Size) -> "Index":
        return Index([(c, step * factor) for c, step in self.steps.items()], self.offset * factor)

    def __sub__(self, other: "Index | Size") -> "Index":
        return self + other * -1

    def _reach(self, sign: int) -> Size:
        """The highest value, or with a sign of -1 the lowest. A step keeps its sign."""
        moves = (s * (c.extent - 1) for c, s in self.steps.items() if _get_sign(s) == sign)
        return self.offset + sum(moves)

    def is_at_least(self, bound: Size) -> bool:
        return is_at_most(bound, self._reach(-1))

    def is_under(self, bound: Size) -> bool:
        return is_at_most(self._reach(1) + 1, bound)

    def is_within(self, size: Size) -> bool:
        return self.is_at_least(0) and self.is_under(size)

    def part(self, divisor: Size) -> "tuple[Index, Index]":
        """The terms that the divisor divides, after dividing, and all others."""
        quotients = {counter: divide(step, divisor) for counter, step in self.steps.items()}
        if is_static(self.offset) and is_static(divisor):
            whole = self.offset // divisor
        else:
            whole = divide(self.offset, divisor) or 0
        high = Index([(c, step) for c, step in quotients.items() if step is not None], whole)
        return high, self - high * divisor

    def split_at(self, divisor: Size) -> None:
        """Raises `Split` if that would part this index further."""
        for counter, step in self.steps.items():
            if isinstance(counter.name, str) or _get_sign(step) < 0:
                continue
            inner = divide(divisor, step)
            if inner not in (None, 1) and divide(counter.extent, inner) not in (None, 1):
                raise Split(counter, inner)


def _get_sign(step: Size) -> int:
    return -1 if is_at_most(step, 0) else 1


def linearize(indices: Sequence[Index], shape: Sequence[Size]) -> Index:
    flat = Index()
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat
