"""The arithmetic inside a formula. All floats are f32, and all integers i64."""

import functools
import math
import operator
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch

from .sizes import Size, Unsupported

FLOAT, INTEGER, BOOLEAN, INDEX = "f32", "i64", "i1", "index"

# A scalar, a number, a size or an index.
Operand: TypeAlias = Any


def get_kind(dtype: torch.dtype) -> str:
    if dtype.is_complex:
        raise Unsupported("qfuse has no complex numbers")
    return FLOAT if dtype.is_floating_point else BOOLEAN if dtype == torch.bool else INTEGER


def spell_number(number: float, kind: str) -> str:
    if kind == BOOLEAN:
        return "true" if number else "false"
    if kind != FLOAT:
        return f"{int(number)} : {kind}"
    if not math.isfinite(number):
        return f"0x{struct.pack('>f', number).hex()} : f32"
    # The lowest f64, which masks use, must stay finite.
    most = torch.finfo(torch.float32).max
    return f"{min(max(float(number), -most), most):.17e} : f32"


class Block:
    """Scalar ops, each of which is written once."""

    def __init__(self, name_symbol: Callable[[Size], str]) -> None:
        self._name_symbol = name_symbol
        self.ops: dict[str, str] = {}

    def emit(self, text: str, kind: str) -> "Scalar":
        return Scalar(self, self.ops.setdefault(text, f"%v{len(self.ops)}"), kind)

    def make(self, value: Operand, kind: str) -> "Scalar":
        if isinstance(value, Scalar):
            return value.to(kind)
        if isinstance(value, int | float | sympy.Number):
            return self.emit(f"arith.constant {spell_number(value, kind)}", kind)
        return self._evaluate(value).to(kind)

    def _evaluate(self, size: Size) -> "Scalar":
        if size.is_Symbol:
            return Scalar(self, self._name_symbol(size), INDEX)
        if (combine := _SIZE_FUNCTIONS.get(type(size).__name__)) is None:
            raise Unsupported(f"qfuse cannot compute {size} from the inputs' axes")
        parts = size.args
        is_whole = all(part.is_integer for part in parts) and "TrueDiv" not in type(size).__name__
        if size.is_Pow and is_whole and parts[1].is_Integer and parts[1] > 0:
            combine, parts = _SIZE_FUNCTIONS["Mul"], [parts[0]] * int(parts[1])
        elif size.is_Pow:
            is_whole = False
        first, *others = (self.make(part, INDEX if is_whole else FLOAT) for part in parts)
        return functools.reduce(combine, others, first) if others else combine(first)


@dataclass(frozen=True)
class Scalar:
    """The other operand of an operator takes this one's kind."""

    block: Block
    name: str
    kind: str

    def like(self, value: Operand) -> "Scalar":
        return self.block.make(value, self.kind)

    def apply(self, op: str, *others: Operand) -> "Scalar":
        names = ", ".join([self.name, *(self.like(other).name for other in others)])
        return self.block.emit(f"{op} {names} : {self.kind}", self.kind)

    def cast(self, op: str, kind: str) -> "Scalar":
        return self.block.emit(f"arith.{op} {self.name} : {self.kind} to {kind}", kind)

    def to(self, kind: str) -> "Scalar":
        if kind == self.kind:
            return self
        if kind == BOOLEAN:
            return ~self.equals(0)
        if INDEX in (kind, self.kind):
            if INTEGER in (kind, self.kind):
                return self.cast("index_cast", kind)
            return self.to(INTEGER).to(kind)
        if self.kind == BOOLEAN:
            return self.select(self.block.make(1, kind), 0)
        return self.cast("sitofp" if kind == FLOAT else "fptosi", kind)

    def _combine(self, other: Operand, floats: str, integers: str, booleans: str) -> "Scalar":
        op = {FLOAT: floats, BOOLEAN: booleans}.get(self.kind, integers)
        return self.apply(f"arith.{op}", other)

    def _compare(self, other: Operand, floats: str, integers: str) -> "Scalar":
        own = self.to(INTEGER) if self.kind == BOOLEAN else self
        op = f"cmpf {floats}" if own.kind == FLOAT else f"cmpi {integers}"
        text = f"arith.{op}, {own.name}, {own.like(other).name} : {own.kind}"
        return self.block.emit(text, BOOLEAN)

    def __add__(self, other: Operand) -> "Scalar":
        return self._combine(other, "addf", "addi", "ori")

    def __sub__(self, other: Operand) -> "Scalar":
        return self._combine(other, "subf", "subi", "xori")

    def __mul__(self, other: Operand) -> "Scalar":
        return self._combine(other, "mulf", "muli", "andi")

    def __truediv__(self, other: Operand) -> "Scalar":
        return self.apply("arith.divf", other)

    def __neg__(self) -> "Scalar":
        return self.apply("arith.negf") if self.kind == FLOAT else self.like(0) - self

    def __and__(self, other: Operand) -> "Scalar":
        return self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> "Scalar":
        return self.apply("arith.ori", other)

    def __invert__(self) -> "Scalar":
        return self.apply("arith.xori", -1)

    def __lt__(self, other: Operand) -> "Scalar":
        return self._compare(other, "olt", "slt")

    def __le__(self, other: Operand) -> "Scalar":
        return self._compare(other, "ole", "sle")

    def __gt__(self, other: Operand) -> "Scalar":
        return self._compare(other, "ogt", "sgt")

    def __ge__(self, other: Operand) -> "Scalar":
        return self._compare(other, "oge", "sge")

    def equals(self, other: Operand) -> "Scalar":
        return self._compare(other, "oeq", "eq")

    def max(self, other: Operand) -> "Scalar":
        return self._combine(other, "maximumf", "maxsi", "ori")

    def min(self, other: Operand) -> "Scalar":
        return self._combine(other, "minimumf", "minsi", "andi")

    def math(self, name: str, *others: Operand) -> "Scalar":
        return self.apply(f"math.{name}", *others)

    def select(self, yes: Operand, no: Operand) -> "Scalar":
        """One of the two is a scalar."""
        own = yes if isinstance(yes, Scalar) else no
        names = f"{self.name}, {own.like(yes).name}, {own.like(no).name}"
        return self.block.emit(f"arith.select {names} : {own.kind}", own.kind)

    def divide(self, other: Operand, rounding: str) -> "Scalar":
        """With the rounding "floor" or "trunc"."""
        if self.kind == FLOAT:
            return (self / self.like(other)).math(rounding)
        # The processor would trap on these two divisors.
        divisor = self.like(other)
        traps = divisor.equals(0) | divisor.equals(-1)
        op = "arith.floordivsi" if rounding == "floor" else "arith.divsi"
        return traps.select(self * divisor, self.apply(op, traps.select(1, divisor)))

    def remainder(self, other: Operand, rounding: str = "floor") -> "Scalar":
        return self - self.divide(other, rounding) * self.like(other)


_SIZE_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": Scalar.min,
    "Max": Scalar.max,
    "Mod": Scalar.remainder,
    "PythonMod": Scalar.remainder,
    "FloorDiv": lambda x, y: x.divide(y, "floor"),
    "CleanDiv": lambda x, y: x.divide(y, "floor"),
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "Pow": lambda x, y: x.math("powf", y),
    "FloatPow": lambda x, y: x.to(FLOAT).math("powf", y),
    "OpaqueUnaryFn_sqrt": lambda x: x.to(FLOAT).math("sqrt"),
    "ToFloat": lambda x: x.to(FLOAT),
    "TruncToInt": lambda x: x.to(INDEX),
    "CeilToInt": lambda x: x.math("ceil").to(INDEX),
    "FloorToInt": lambda x: x.math("floor").to(INDEX),
}
