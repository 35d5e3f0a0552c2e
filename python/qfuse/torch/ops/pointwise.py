"""Ops that work on each element by itself, and those that make a tensor from numbers."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import torch

from ..graph.formula import Formula
from ..graph.scalars import BOOLEAN, FLOAT, INTEGER, Operand, Scalar
from ..graph.sizes import Size, Unsupported, multiply
from ..graph.tensors import Indices, Tensor
from .registry import Call, lowers
from .views import expand

Compute = Callable[..., Scalar]


def broadcast(shapes: Sequence[Sequence[Size]]) -> list[Size]:
    rank = max(map(len, shapes))
    axes = zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True)
    return [next((size for size in sizes if size != 1), 1) for sizes in axes]


def combine(compute: Compute, *operands: Operand, kind: str = FLOAT, result: str = "") -> Tensor:
    """Applies `compute` to the elements, as scalars of `kind`, of tensors and numbers."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    shape = broadcast([x.shape for x in tensors])
    # Masks and positions cost less to compute again than to store.
    for x in tensors:
        if x.kind == FLOAT and multiply(x.shape) != multiply(shape):
            x.store()
    spread = [expand(x, shape) if isinstance(x, Tensor) else x for x in operands]

    def element(formula: Formula, indices: Indices) -> Scalar:
        values = (x.at(formula, indices) if isinstance(x, Tensor) else x for x in spread)
        return compute(*(formula.make(value, kind) for value in values))

    cost = 1 + sum(x.cost for x in set(tensors))
    return Tensor(tensors[0].function, shape, result or kind, element, cost)


def _wrap_around(x: Scalar, dtype: torch.dtype) -> Scalar:
    """Integers are computed in 64 bits, and a narrower one overflows sooner."""
    if x.kind != INTEGER or (spare := 64 - 8 * dtype.itemsize) == 0:
        return x
    shift = "arith.shrsi" if dtype.is_signed else "arith.shrui"
    return x.apply("arith.shli", spare).apply(shift, spare)


def _map(call: Call, compute: Compute, *operands: Operand) -> Tensor:
    return combine(lambda *x: _wrap_around(compute(*x), call.dtype), *operands, kind=call.kind)


def _sigmoid(x: Scalar) -> Scalar:
    return x.like(1) / ((-x).math("exp") + 1)


def _take_magnitude(x: Scalar) -> Scalar:
    return x.math("absf" if x.kind == FLOAT else "absi")


def _round_with(name: str) -> Compute:
    return lambda x: x.math(name) if x.kind == FLOAT else x


_MATH = "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p"
_MATH += " log2 rsqrt sin sinh sqrt tan tanh"
_ARITHMETIC: dict[str, Compute] = {
    **{name: operator.methodcaller("math", name) for name in _MATH.split()},
    **{name: _round_with(name) for name in ("ceil", "floor", "trunc")},
    "abs": _take_magnitude,
    "atan2": lambda x, y: x.math("atan2", y),
    "bitwise_and": operator.and_,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_xor": lambda x, y: x.apply("arith.xori", y),
    "fmod": lambda x, y: x.remainder(y, "trunc"),
    "hardtanh": lambda x, low, high: x.max(low).min(high),
    "leaky_relu": lambda x, slope: (x < 0).select(x * slope, x),
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.sub,
    "maximum": Scalar.max,
    "minimum": Scalar.min,
    "mul": operator.mul,
    "neg": operator.neg,
    "reciprocal": lambda x: x.like(1) / x,
    "relu": lambda x: x.max(0),
    "remainder": Scalar.remainder,
    "round.default": _round_with("roundeven"),
    "sigmoid": _sigmoid,
    "sign": lambda x: (x > 0).to(x.kind) - (x < 0),
    "silu": lambda x: x * _sigmoid(x),
}
_COMPARISONS: dict[str, Compute] = {
    **{name: getattr(operator, name) for name in ("ge", "gt", "le", "lt")},
    "eq": Scalar.equals,
    "ne": lambda x, y: ~x.equals(y),
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: _take_magnitude(x.to(FLOAT)).equals(math.inf),
}


def _compare(compute: Compute, operands: Sequence[Operand]) -> Tensor:
    def is_float(x: Operand) -> bool:
        if isinstance(x, Tensor):
            return x.kind == FLOAT
        return isinstance(x, float) or not (isinstance(x, int) or x.is_integer)

    kind = FLOAT if any(map(is_float, operands)) else INTEGER
    return combine(compute, *operands, kind=kind, result=BOOLEAN)


for _name, _compute in _ARITHMETIC.items():
    lowers(_name)(lambda call, *operands, compute=_compute: _map(call, compute, *operands))
for _name, _compute in _COMPARISONS.items():
    lowers(_name)(lambda _, *operands, compute=_compute: _compare(compute, operands))


@lowers("add")
def _add(call: Call, x: Tensor, y: Operand, alpha: Operand) -> Tensor:
    return _map(call, lambda a, b: a + (b if alpha == 1 else b * alpha), x, y)


@lowers("sub")
def _subtract(call: Call, x: Tensor, y: Operand, alpha: Operand) -> Tensor:
    return _map(call, lambda a, b: a - (b if alpha == 1 else b * alpha), x, y)


@lowers("div")
def _divide(call: Call, x: Tensor, y: Operand, rounding: str | None = None) -> Tensor:
    return _map(call, lambda a, b: a.divide(b, rounding) if rounding else a / b, x, y)


@lowers("pow")
def _power(call: Call, x: Operand, y: Operand) -> Tensor:
    if isinstance(y, int | float) and y in range(1, 9):
        return _map(call, lambda a: functools.reduce(operator.mul, [a] * int(y)), x)
    if call.kind != FLOAT:
        raise Unsupported("a power of integers must have a fixed exponent from 1 to 8")
    return _map(call, lambda a, b: a.math("powf", b), x, y)


@lowers("clamp")
def _clamp(call: Call, x: Tensor, low: Operand, high: Operand) -> Tensor:
    x = x if low is None else _map(call, Scalar.max, x, low)
    return x if high is None else _map(call, Scalar.min, x, high)


@lowers("gelu")
def _gelu(call: Call, x: Tensor, approximation: str) -> Tensor:
    if approximation == "none":
        return _map(call, lambda a: a * 0.5 * ((a * math.sqrt(0.5)).math("erf") + 1), x)
    factor = 2 * math.sqrt(2 / math.pi)
    return _map(call, lambda a: a * _sigmoid((a + a * a * a * 0.044715) * factor), x)


@lowers("elu")
def _elu(call: Call, x: Tensor, alpha: float, scale: float, rate: float) -> Tensor:
    return _map(call, lambda a: (a > 0).select(a, (a * rate).math("expm1") * alpha) * scale, x)


@lowers("where.self")
def _where(call: Call, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return _map(call, lambda c, a, b: c.to(BOOLEAN).select(a, b), condition, yes, no)


@lowers("_to_copy")
def _convert(call: Call, x: Tensor, *_: object) -> Tensor:
    is_same = x.kind == call.kind and (x.kind != INTEGER or call.dtype == torch.int64)
    return x if is_same else _map(call, lambda a: a, x)


@lowers("copy")
def _copy(call: Call, _old: Tensor, x: Tensor, *_: object) -> Tensor:
    return expand(_convert(call, x), call.shape)


def _fill(call: Call, value: Operand) -> Tensor:
    return Tensor(call.function, call.shape, call.kind, lambda f, _: f.make(value, call.kind))


lowers("empty", "empty_strided", "empty_permuted")(lambda call, *_: _fill(call, 0))
lowers("scalar_tensor")(lambda call, value, *_: _fill(call, value))
lowers("full", "full_like", "fill.Scalar")(lambda call, _shape, value, *_: _fill(call, value))


@lowers("arange.start_step")
def _count(call: Call, start: Operand, _end: Operand, step: Operand, *_: object) -> Tensor:
    def element(formula: Formula, indices: Indices) -> Scalar:
        place = formula.make(indices[0], call.kind)
        return place * place.like(step) + place.like(start)

    return Tensor(call.function, call.shape, call.kind, element)


def count_to(like: Tensor, axis: int) -> Tensor:
    """The place of each element along an axis."""
    return Tensor(like.function, like.shape, INTEGER, lambda f, i: f.make(i[axis], INTEGER))


@lowers("_assert_async")
def _assert(call: Call, holds: Tensor, message: str = "") -> None:
    fault = combine(lambda a: a.equals(0), holds, result=INTEGER)
    call.faults.append((message or "an assertion fails", fault))
