"""Ops that read or write at places which a tensor gives."""

import math
import operator
from collections.abc import Sequence

from ..graph.formula import Formula, Layout
from ..graph.function import Buffer
from ..graph.scalars import BOOLEAN, FLOAT, INTEGER, Operand, Scalar
from ..graph.sizes import Size, Unsupported, is_static, multiply
from ..graph.tensors import Indices, Tensor, wrap
from .pointwise import broadcast, combine
from .products import add_layer, emit_weight, is_layer
from .reductions import add_up, find_highest, gather
from .registry import Call, lowers
from .views import expand, put, reshape

# A narrower table holds biases and not embeddings. It stays exact, and joins its reader's formula.
_LEAST_EMBEDDING = 32


def _count_from_start(place: Scalar, size: Size) -> Scalar:
    return (place < 0).select(place + size, place)


def _check_places(call: Call, places: Tensor, size: Size, wraps: bool = False) -> None:
    """Without this, a place outside the axis would pass for the last."""
    least = -size if wraps else 0
    if places.constant is not None and is_static(size):
        if bool(((places.constant < least) | (places.constant >= size)).any()):
            raise Unsupported(f"an index lies outside its axis of {size}")
    elif places.kind == INTEGER and 0 not in places.shape:
        outside = combine(lambda a: (a < least) | (a >= size), places.store(), kind=INTEGER)
        axis = f"axis of {size}" if is_static(size) else "axis"
        call.faults.append((f"an index lies outside its {axis}", outside))


def _check_selection(call: Call, x: Tensor, places: Sequence[Tensor | None]) -> None:
    for own, size in zip(places, x.shape, strict=False):
        if own:
            _check_places(call, own, size, wraps=True)


class _Selection:
    """What `x[places]` selects. The axes of the places come first, unless they are neighbours."""

    def __init__(self, x: Tensor, places: Sequence[Tensor | None]) -> None:
        given = {axis: own for axis, own in enumerate(places) if own}
        if any(own.kind == BOOLEAN for own in given.values()):
            raise Unsupported("how many elements a mask selects depends on its values")
        self.shape = broadcast([own.shape for own in given.values()])
        self.places = {axis: expand(own, self.shape) for axis, own in given.items()}
        self.first = min(given) if max(given) - min(given) < len(given) else 0
        self.others = [axis for axis in range(x.rank) if axis not in given]
        self._sizes = x.shape

    def join(self, others: Sequence[Size], own: Sequence[Size]) -> list[Size]:
        return [*others[: self.first], *own, *others[self.first :]]

    def find(self, formula: Formula, axis: int, own: Indices) -> Scalar:
        return _count_from_start(self.places[axis].at(formula, own), self._sizes[axis])


@lowers("_unsafe_index.Tensor")
def _select(call: Call, x: Tensor, places: Sequence[Tensor | None]) -> Tensor:
    chosen = _Selection(x.store(), places)
    end = chosen.first + len(chosen.shape)

    def element(formula: Formula, indices: Indices) -> Scalar:
        at = dict(zip(chosen.others, [*indices[: chosen.first], *indices[end:]], strict=True))
        for axis in chosen.places:
            place = chosen.find(formula, axis, indices[chosen.first : end])
            at[axis] = formula.confine(place, x.shape[axis])
        return x.at(formula, [at[axis] for axis in range(x.rank)])

    cost = 1 + sum(own.cost for own in chosen.places.values())
    return Tensor(call.function, call.shape, x.kind, element, cost)


@lowers("index.Tensor")
def _index(call: Call, x: Tensor, places: Sequence[Tensor | None]) -> Tensor:
    _check_selection(call, x, places)
    return _select(call, x, places)


@lowers("gather")
def _gather(call: Call, x: Tensor, axis: int, places: Tensor, _sparse: bool) -> Tensor:
    _check_places(call, places, x.shape[axis])
    return gather(x, axis, places)


@lowers("index_select")
def _index_select(call: Call, x: Tensor, axis: int, places: Tensor) -> Tensor:
    return _index(call, x, [*[None] * (axis % x.rank), reshape(places, [call.shape[axis]])])


@lowers("embedding")
def _embed(call: Call, table: Tensor, tokens: Tensor, *_: object) -> Tensor:
    _check_places(call, tokens, table.shape[0])
    floats = table.constant
    if floats is None or floats.shape[1] < _LEAST_EMBEDDING or not is_layer(floats):
        return _select(call, table, [tokens])
    layer, rows = add_layer(call, "embedding", table, floats), tuple(range(tokens.rank))
    # A lookup writes whole vectors, so its rows need padding.
    ids = tokens.lay_out(Layout(rows, ()), "i32", is_padded=True)
    result = Buffer("", ids.rows, layer.k, FLOAT, True)
    types = f"({ids.type}, {layer.type}) -> {result.type}"
    text = f"qfuse.embed {ids.name}, {emit_weight(tokens, layer)} : {types}"
    result = call.function.define(result, text)
    return wrap(call.function, result, call.shape, Layout(rows, (len(rows),)))


def _write(x: Tensor, hits: Tensor, values: Tensor, accumulates: bool) -> Tensor:
    """`hits` and `values` have an axis more than `x`, along which the writes follow each other."""
    if accumulates:
        terms = combine(lambda hit, a: hit.to(BOOLEAN).select(a, 0), hits, values, kind=x.kind)
        return combine(operator.add, x, reshape(add_up(terms, -1), x.shape), kind=x.kind)
    numbers = Tensor(
        x.function,
        hits.shape,
        INTEGER,
        lambda f, i: hits.at(f, i).select(f.make(i[-1], INTEGER), -1),
    )
    last = reshape(find_highest(numbers, -1), x.shape)

    def element(formula: Formula, indices: Indices) -> Scalar:
        number = last.at(formula, indices)
        new = values.at(formula, [*indices, formula.confine(number, values.shape[-1])])
        return (number < 0).select(x.at(formula, indices), new)

    return Tensor(x.function, x.shape, x.kind, element, x.cost + 1)


@lowers("index_put", "_unsafe_index_put")
def _index_put(
    call: Call, x: Tensor, places: Sequence[Tensor | None], source: Tensor, accumulates: bool
) -> Tensor:
    *before, mask = places
    if mask and mask.kind == BOOLEAN and not any(before) and multiply(source.shape) == 1:
        mask = reshape(mask, [*mask.shape, *[1] * (x.rank - len(before) - mask.rank)])
        new = reshape(source, [])
        new = combine(operator.add, x, new, kind=x.kind) if accumulates else new
        return combine(lambda c, a, b: c.to(BOOLEAN).select(a, b), mask, new, x, kind=x.kind)
    _check_selection(call, x, places)
    chosen = _Selection(x, places)
    whole = chosen.join([x.shape[axis] for axis in chosen.others], chosen.shape)
    source = expand(reshape(source.store(), source.shape[-len(whole) :]), whole)

    def hit(formula: Formula, indices: Indices) -> Scalar:
        own = formula.delinearize(indices[-1], chosen.shape)
        first, *others = (chosen.find(formula, a, own).equals(indices[a]) for a in chosen.places)
        return math.prod(others, start=first)

    def locate(formula: Formula, indices: Indices) -> Indices:
        own = formula.delinearize(indices[-1], chosen.shape)
        return chosen.join([indices[axis] for axis in chosen.others], own)

    shape = [*x.shape, multiply(chosen.shape)]
    return _write(
        x, Tensor(call.function, shape, BOOLEAN, hit), source.view(shape, locate), accumulates
    )


def _scatter(
    accumulates: bool, call: Call, x: Tensor, axis: int, places: Tensor, source: Operand
) -> Tensor:
    axis %= x.rank
    shape = [*x.shape, places.shape[axis]]

    def hit(formula: Formula, indices: Indices) -> Scalar:
        *own, number = indices
        result = places.at(formula, put(own, axis, number)).equals(own[axis])
        for other, (index, size) in enumerate(zip(own, places.shape, strict=True)):
            if other != axis and size != x.shape[other]:
                result &= formula.make(index, INTEGER) < size
        return result

    _check_places(call, places, x.shape[axis])
    if isinstance(source, Tensor):
        values = source.store().view(shape, lambda _, i: put(i[:-1], axis, i[-1]))
    else:
        values = Tensor(x.function, shape, x.kind, lambda f, _: f.make(source, x.kind))
    return _write(x, Tensor(x.function, shape, BOOLEAN, hit), values, accumulates)


lowers("scatter.src", "scatter.value")(lambda *operands: _scatter(False, *operands))
lowers("scatter_add")(lambda *operands: _scatter(True, *operands))
