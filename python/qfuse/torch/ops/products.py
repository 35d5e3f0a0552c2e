"""Products of matrices. One with a constant matrix is a layer."""

import operator

import torch

from ..graph.formula import Layout
from ..graph.function import Buffer
from ..graph.scalars import BOOLEAN, FLOAT, INTEGER
from ..graph.sizes import Unsupported
from ..graph.tensors import Tensor, wrap
from ..graph.weights import Layer
from .pointwise import combine, count_to
from .reductions import add_up
from .registry import Call, lowers
from .views import narrow, permute, reshape, unsqueeze


def emit_weight(x: Tensor, layer: Layer) -> str:
    return x.function.emit(f"qfuse.weight {layer.symbol} : {layer.type}")


def apply_layer(x: Tensor, layer: Layer, features: int = 1) -> Tensor:
    """The last so many axes of `x` make K."""
    rows = tuple(range(x.rank - features))
    given = x.lay_out(Layout(rows, tuple(range(len(rows), x.rank))))
    operands, types = f"{given.name}, {emit_weight(x, layer)}", f"{given.type}, {layer.type}"
    if layer.has_bias:
        vector = f"tensor<{layer.n}xf32>"
        operands += " bias " + x.function.emit(f"qfuse.bias {layer.symbol} : {vector}")
        types += f", {vector}"
    result = Buffer("", given.rows, layer.n, FLOAT, given.is_dynamic)
    result = x.function.define(result, f"qfuse.matmul {operands} : {types} -> {result.type}")
    return wrap(x.function, result, [*x.shape[: len(rows)], layer.n], Layout(rows, (len(rows),)))


def is_layer(weight: torch.Tensor | None) -> bool:
    """Kernels take only finite weights."""
    return weight is not None and weight.is_floating_point() and bool(weight.isfinite().all())


def add_layer(
    call: Call, kind: str, source: Tensor, matrix: torch.Tensor, bias: torch.Tensor | None = None
) -> Layer:
    """`matrix` is the constant of `source`, with N as its first axis."""
    return call.function.weights.add_layer(kind, matrix, bias, call.module, source.is_learned)


def transpose(x: Tensor) -> Tensor:
    return permute(x, [*range(x.rank - 2), -1, -2])


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """As a formula."""
    rows, columns = unsqueeze(left.store(), -2), unsqueeze(transpose(right.store()), -3)
    sums = add_up(combine(operator.mul, rows, columns, kind=left.kind), -1)
    return reshape(sums, sums.shape[:-1])


def _multiply(
    call: Call, x: Tensor, source: Tensor, matrix: torch.Tensor, bias: Tensor | None
) -> Tensor:
    is_own = bias and bias.shape == matrix.shape[:1] and is_layer(bias.constant)
    own = bias.constant if bias and is_own else None
    result = apply_layer(x, add_layer(call, "linear", source, matrix, own))
    return combine(operator.add, result, bias) if bias and not is_own else result


@lowers("linear")
def _linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.constant is not None and weight.rank == 2 and is_layer(weight.constant):
        return _multiply(call, x, weight, weight.constant, bias)
    matrix = transpose(weight) if weight.rank == 2 else unsqueeze(weight, -1)
    result = reshape(multiply_matrices(unsqueeze(x, -2), matrix), call.shape)
    return combine(operator.add, result, bias) if bias else result


@lowers("qfuse::linear")
def _stored_linear(call: Call, x: Tensor, _model: int, layer: str, _n: int) -> Tensor:
    return apply_layer(x, call.function.weights.add_stored(layer))


@lowers("mm.default", "bmm.default")
def _matmul(call: Call, left: Tensor, right: Tensor) -> Tensor:
    if right.constant is not None and right.rank == 2 and is_layer(right.constant):
        return _multiply(call, left, right, right.constant.T, None)
    return multiply_matrices(left, right)


@lowers("addmm.default")
def _add_matmul(
    call: Call, bias: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float
) -> Tensor:
    if right.constant is not None and alpha == beta == 1 and is_layer(right.constant):
        return _multiply(call, left, right, right.constant.T, bias)
    product = _matmul(call, left, right)
    return combine(lambda a, b: a * alpha + b * beta if beta else a * alpha, product, bias)


@lowers("_grouped_mm", "transformers::grouped_mm_fallback")
def _multiply_groups(call: Call, x: Tensor, stack: Tensor, ends: Tensor, *rest: object) -> Tensor:
    """Each expert is a layer that takes all rows, of which it keeps its own."""
    matrices = stack.constant
    if matrices is None or not is_layer(matrices) or (x.rank, stack.rank) != (2, 3) or any(rest):
        raise Unsupported("it must multiply rows by a constant stack, and do no more")
    result: Tensor | None = None
    for expert in reversed(range(len(matrices))):
        product = _multiply(call, x, stack, matrices[expert].T, None)
        places = count_to(product, 0), narrow(ends, 0, expert, 1)
        is_own = combine(operator.lt, *places, kind=INTEGER, result=BOOLEAN)
        result = combine(lambda c, a, b: c.to(BOOLEAN).select(a, b), is_own, product, result or 0)
    assert result
    return result
