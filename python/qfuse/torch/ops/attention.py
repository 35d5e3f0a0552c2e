"""`scaled_dot_product_attention` as `qfuse.attention` over a local cache."""

import math
import operator

import sympy
from torch.utils._sympy.functions import FloorDiv

from ..graph.formula import Formula, Layout
from ..graph.function import Buffer
from ..graph.indices import Index
from ..graph.scalars import BOOLEAN, FLOAT, INDEX, Scalar
from ..graph.sizes import Size, Unsupported, is_static, multiply, to_size
from ..graph.tensors import Indices, Tensor, wrap
from .norms import soften
from .pointwise import combine
from .products import multiply_matrices, transpose
from .registry import Call, lowers
from .views import choose_within, expand, narrow, pad, put, reshape, unsqueeze

_PAGE_TOKENS = 64
# Of heads, and of the numbers in one.
_MOST_IN_CACHE = 1024
# [sequences, heads, tokens, size] as a row for each token.
_TOKENS = Layout((0, 2), (1, 3))


def _make_bias(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor | None:
    """What is added to the scores, with their rank."""
    hides_none = (
        mask and mask.constant is not None and (mask.constant == (mask.kind == BOOLEAN)).all()
    )
    bias = None if hides_none else mask
    if bias and bias.kind == BOOLEAN:
        bias = combine(lambda seen: seen.to(BOOLEAN).select(seen.like(0), -math.inf), bias)

    def hide_later(formula: Formula, indices: Indices) -> Scalar:
        is_later = formula.make(indices[0], INDEX) < indices[1]
        return is_later.select(formula.make(-math.inf, FLOAT), 0)

    if is_causal:
        causal = Tensor(q.function, [q.shape[-2], k.shape[-2]], FLOAT, hide_later)
        bias = combine(operator.add, bias, causal) if bias else causal
    return bias and reshape(bias, [*[1] * (q.rank - bias.rank), *bias.shape])


def _attend_by_formulas(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: Size
) -> Tensor:
    def share(x: Tensor) -> Tensor:
        if x.shape[-3] in (1, q.shape[-3]):
            return x
        apart = unsqueeze(x, -3)
        apart = expand(apart, put(apart.shape, -3, q.shape[-3] // x.shape[-3]))
        return reshape(apart, put(x.shape, -3, q.shape[-3]))

    scores = combine(operator.mul, multiply_matrices(q, transpose(share(k))), scale)
    scores = combine(operator.add, scores, bias) if bias else scores
    return multiply_matrices(soften(scores, -1, allows_none=True), share(v))


def _lay_out_bias(bias: Tensor, keys: Size, pages: Size) -> tuple[Buffer, str]:
    """A row for each page, and the attributes that say whose own it is. No query sees the keys that
    fill the last page."""
    shape = bias.shape
    unvaried = bias.find_unvaried_axes()
    sequences, heads, queries = (1 if axis in unvaried else shape[axis] for axis in range(3))

    def element(formula: Formula, indices: Indices) -> Scalar:
        key = indices[3] * _PAGE_TOKENS + indices[4]
        value = bias.at(formula, [*indices[:3], Index() if shape[3] == 1 else key])
        return choose_within(formula, key, keys, value, -math.inf)

    paged = Tensor(bias.function, [sequences, heads, queries, pages, _PAGE_TOKENS], FLOAT, element)
    owners = ", bias_per_sequence" * (sequences != 1) + ", bias_per_query" * (queries != 1)
    return paged.lay_out(Layout((0, 2, 3), (1, 4))), owners


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """All are [sequences, heads, tokens, size]."""
    function, (sequences, heads, keys, size) = q.function, k.shape
    pages = to_size(FloorDiv(keys + _PAGE_TOKENS - 1, _PAGE_TOKENS))
    if sequences != 1 and (whole := multiply([pages, _PAGE_TOKENS])) != keys:
        k, v = (pad(x, [0] * 4, put(x.shape, 2, whole), 0) for x in (k, v))
        bias = bias or Tensor(function, [1] * 4, FLOAT, lambda f, _: f.make(0, FLOAT))
    queries, given, values = (x.lay_out(_TOKENS) for x in (q, k, v))
    cache = f"!qfuse.cache<heads = {heads}, size = {size}, local = true, bits = 32>"
    written = function.emit(
        f"qfuse.write_cache {given.name}, {values.name} : {given.type} -> {cache}"
    )

    operands, attributes = f"{queries.name}, {written}", f"scale = {scale:.17e}"
    if sequences != 1:
        operands += f" in {function.name_size(sequences)}"
    if bias:
        rows, owners = _lay_out_bias(bias, keys, pages)
        operands += f" bias({rows.name} : {rows.type})"
        attributes += owners
    result = Buffer("", queries.rows, queries.width, FLOAT, queries.is_dynamic)
    result = function.define(
        result, f"qfuse.attention {operands} {{{attributes}}} : {queries.type}, {cache}"
    )
    return wrap(function, result, q.shape, _TOKENS)


def _fits_cache(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """All have heads."""
    heads, sizes = q.shape[-3], (q.shape[-1], v.shape[-1])
    if not all(is_static(size) and size <= _MOST_IN_CACHE for size in (heads, *sizes)):
        return False
    return bool(k.shape[-3] == v.shape[-3])


@lowers("scaled_dot_product_attention")
def _attention(
    call: Call, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *rest: Size
) -> Tensor:
    dropout, is_causal, scale = rest[:3]
    if dropout:
        raise Unsupported("it has dropout; call eval() on the module")
    # PyTorch checks this only when it runs.
    call.function.require(sympy.Eq(k.shape[-2], v.shape[-2]))
    v = v.view(put(v.shape, -2, k.shape[-2]), lambda _, indices: indices)
    q = expand(q, [*call.shape[:-1], q.shape[-1]])
    k, v = (reshape(x, [*[1] * (q.rank - x.rank), *x.shape]) for x in (k, v))
    # With under four axes, the one before the tokens is mostly the batch, which may be dynamic.
    if q.rank < 4 and k.shape[:-2] == v.shape[:-2] == q.shape[:-2]:
        q, k, v = (unsqueeze(x, -3) for x in (q, k, v))
        mask = unsqueeze(mask, -3) if mask and mask.rank > 2 else mask
    bias = _make_bias(q, k, mask, is_causal)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if not _fits_cache(q, k, v):
        return reshape(_attend_by_formulas(q, k, v, bias, scale), call.shape)
    if not isinstance(scale, int | float):
        q, scale = combine(operator.mul, q, scale), 1

    def flatten(x: Tensor) -> Tensor:
        leading, own = q.shape[:-3], x.shape[-3:]
        return reshape(expand(x, [*leading, *own]), [multiply(leading), *own])

    # A cache's values are as long as its keys.
    size = max(q.shape[-1], v.shape[-1])
    queries, keys, values = (
        pad(x, [0] * 4, put(x.shape, -1, size), 0) for x in map(flatten, (q, k, v))
    )
    result = _attend(queries, keys, values, bias and flatten(bias), scale)
    return reshape(narrow(result, -1, 0, v.shape[-1]), call.shape)
