"""The text of one entry."""

from dataclasses import dataclass, replace
from typing import Any

import sympy

from .sizes import Shape, Size, Symbols, is_static, list_margins, multiply
from .weights import Weights, locate, quote


@dataclass(frozen=True)
class Buffer:
    """A value of the MLIR. The compiler counts an input's dynamic rows apart from all others.

    `is_dynamic` may hold for a fixed number of rows too, which gives each row padding.
    """

    name: str
    rows: Size
    width: int
    element: str
    is_dynamic: bool
    is_input: bool = False
    is_constant: bool = False

    @property
    def type(self) -> str:
        return f"tensor<{'?' if self.is_dynamic else self.rows}x{self.width}x{self.element}>"


def count_row_axes(shape: Shape) -> int:
    """How many axes of a caller's tensor make its rows."""
    return len(shape) - 1 if shape and is_static(shape[-1]) else len(shape)


class Function:
    def __init__(self, name: str, symbols: Symbols, weights: Weights) -> None:
        self.name, self.symbols, self.weights = name, symbols, weights
        # What the compiler's messages call the ops that are emitted next.
        self.place = name
        self._arguments: list[str] = []
        self._sizes: dict[Size, str] = {}
        self._limits: dict[str, str] = {}
        self._ops: dict[str, tuple[str, str]] = {}
        # The tensor of one element that each `item()` has read, by PyTorch's symbol for it.
        self.items: dict[Size, Any] = {}
        self.checks: list[str] = []
        self._results: list[tuple[Buffer, Shape]] = []

    def emit(self, text: str) -> str:
        """Returns the name of the op's result. An op that repeats another is left out."""
        return self._ops.setdefault(text, (f"%{len(self._ops)}", self.place))[0]

    def define(self, result: Buffer, text: str) -> Buffer:
        return replace(result, name=self.emit(text))

    def name_size(self, size: Size) -> str:
        """The runtime computes each size, and passes it as an argument."""
        self.symbols.spell_map([size])
        return self._sizes.setdefault(size, f"%size{len(self._sizes)}")

    def require(self, condition: Size) -> None:
        if isinstance(condition, sympy.Basic) and condition is not sympy.true:
            margins = self.symbols.spell_map(list_margins(condition))
            self._limits[self.symbols.describe(condition)] = margins

    def add_input(self, shape: Shape, element: str) -> Buffer:
        split, name = count_row_axes(shape), f"%input{len(self._arguments)}"
        rows, width = multiply(shape[:split]), multiply(shape[split:])
        buffer = Buffer(name, rows, width, element, not is_static(rows), is_input=True)
        self._arguments.append(f"{name}: {buffer.type} {self._annotate(shape)}")
        return buffer

    def add_result(self, buffer: Buffer, shape: Shape) -> None:
        self.symbols.spell_map(shape)
        self._results.append((buffer, shape))

    def _annotate(self, shape: Shape) -> str:
        return f"{{qfuse.shape = {self.symbols.spell_map(shape)}}}"

    def spell(self) -> str:
        sizes = [f"{name}: index {self._annotate((size,))}" for size, name in self._sizes.items()]
        arguments = ",\n    ".join([*self._arguments, *sizes])
        results = ", ".join(f"{b.type} {self._annotate(shape)}" for b, shape in self._results)
        limits = ", ".join(f"{quote(text)} = {margins}" for text, margins in self._limits.items())
        attributes = f"qfuse.limits = {{{limits}}}"
        if self.checks:
            attributes += f", qfuse.checks = [{', '.join(map(quote, self.checks))}]"
        names = ", ".join(buffer.name for buffer, _ in self._results)
        types = ", ".join(buffer.type for buffer, _ in self._results)
        lines = [
            f"qfuse.entry @{quote(self.name)} {locate(self.name)}",
            f"func.func private @{quote(self.name)}({arguments})",
            f"    -> ({results}) attributes {{{attributes}}} {{",
            *(f"  {name} = {text} {locate(place)}" for text, (name, place) in self._ops.items()),
            f"  return {names} : {types}",
            "}\n",
        ]
        return "\n".join(lines)
