"""Sizes that are known only when an entry runs, and how MLIR spells them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import sympy
import torch

# An int, or else a SymPy expression, which is kept expanded so that equal ones compare equal.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]

# No two sizes differ by this much, so dividing by it gives the sign of a difference.
_HUGE = 1 << 40


class Unsupported(Exception):
    """Why an op cannot be lowered. The interpreter adds which op it is."""


def to_size(value: Any) -> Size:
    if isinstance(value, int | float):
        return value
    expression = sympy.expand(value if isinstance(value, sympy.Basic) else value.node.expr)
    if isinstance(expression, sympy.Integer):
        return int(expression)
    return float(expression) if isinstance(expression, sympy.Number) else expression


def is_symbolic(value: object) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def is_static(size: Size) -> bool:
    return isinstance(size, int)


def multiply(sizes: Iterable[Size]) -> Size:
    return to_size(math.prod(sizes))


def divide(size: Size, divisor: Size) -> Size | None:
    """None unless the quotient is known to be whole."""
    if is_static(size) and is_static(divisor):
        return None if size % divisor else size // divisor
    quotient = sympy.cancel(sympy.sympify(size) / divisor)
    return to_size(quotient) if sympy.fraction(sympy.together(quotient))[1] == 1 else None


def is_at_most(size: Size, bound: Size) -> bool:
    """False where that is not known."""
    room = to_size(bound - size)
    return bool(room >= 0 if is_static(room) else room.is_nonnegative)


class Symbols:
    """PyTorch's symbols, in terms of the dynamic axes of an entry's inputs."""

    def __init__(self, inputs: dict[str, Shape]) -> None:
        axes = [
            (size, f"axis {axis} of '{name}'")
            for name, shape in inputs.items()
            for axis, size in enumerate(shape)
            if not is_static(size)
        ]
        self._count = len(axes)
        self._spellings: dict[Size, str] = {}
        self.descriptions: dict[Size, str] = {}
        # An axis that is just a symbol explains it best. Others are like 2 * s + 1.
        for number, (size, place) in sorted(enumerate(axes), key=lambda a: not a[1][0].is_Symbol):
            offset, rest = size.as_coeff_Add()
            factor, symbol = rest.as_coeff_Mul()
            if not symbol.is_Symbol or symbol in self._spellings:
                continue
            is_plain = size == symbol
            derived = f"((s{number} - {offset}) floordiv {factor})"
            self._spellings[symbol] = f"s{number}" if is_plain else derived
            self.descriptions[symbol] = place if is_plain else f"({place} - {offset}) / {factor}"

    def knows(self, size: Size) -> bool:
        return not isinstance(size, sympy.Basic) or size.free_symbols <= self._spellings.keys()

    def describe(self, expression: Size) -> str:
        return str(expression.xreplace({s: sympy.Symbol(d) for s, d in self.descriptions.items()}))

    def spell_map(self, sizes: Iterable[Size]) -> str:
        symbols = ", ".join(f"s{number}" for number in range(self._count))
        return f"affine_map<()[{symbols}] -> ({', '.join(map(self._spell, sizes))})>"

    def _spell(self, size: Size) -> str:
        if is_static(size) or isinstance(size, sympy.Integer):
            return str(size)
        if size in self._spellings:
            return self._spellings[size]
        kind, arguments = type(size).__name__, list(getattr(size, "args", ()))
        if kind in ("CeilToInt", "FloorToInt") and type(arguments[0]).__name__ == "IntTrueDiv":
            kind, arguments = kind.replace("ToInt", "Div"), arguments[0].args
        if kind == "Pow" and arguments[1].is_Integer and arguments[1] > 0:
            kind, arguments = "Mul", [arguments[0]] * int(arguments[1])
        if kind in ("Min", "Max"):
            a, b = self._spell(arguments[0]), self._spell(type(size)(*arguments[1:]))
            chosen = f"{b} -" if kind == "Min" else f"{a} +"
            return f"({chosen} ({a} - {b}) * (({a} - {b}) floordiv {_HUGE}))"
        if kind not in _OPERATORS:
            raise Unsupported(f"the size {size} is no sum, product or quotient of the inputs' axes")
        return "(" + _OPERATORS[kind].join(map(self._spell, arguments)) + ")"


_OPERATORS = {
    "Add": " + ",
    "Mul": " * ",
    "FloorDiv": " floordiv ",
    "CleanDiv": " floordiv ",
    "CeilDiv": " ceildiv ",
    "Mod": " mod ",
    "PythonMod": " mod ",
}


def list_margins(condition: Size) -> Iterator[Size]:
    """Sizes of which none is negative exactly if the condition holds."""
    if isinstance(condition, sympy.And):
        for part in condition.args:
            yield from list_margins(part)
    elif isinstance(condition, sympy.Or):
        yield sympy.Max(*(sympy.Min(*list_margins(part)) for part in condition.args))
    elif isinstance(condition, sympy.Rel):
        over = condition.lhs - condition.rhs
        margins = {"==": [over, -over], "!=": [sympy.Max(over, -over) - 1]}
        margins |= {">=": [over], ">": [over - 1], "<=": [-over], "<": [-over - 1]}
        yield from margins[condition.rel_op]
    else:
        raise Unsupported(f"the condition {condition} is no comparison of sizes")
