"""Sums, extremes and orders along axes."""

import math
import operator
from collections.abc import Sequence

from ..graph.formula import Reduction
from ..graph.scalars import BOOLEAN, FLOAT, INTEGER, Scalar
from ..graph.sizes import Size, Unsupported, multiply
from ..graph.tensors import Tensor
from .pointwise import combine, count_to
from .registry import Call, lowers
from .views import expand, permute, put, reshape, unsqueeze

Axes = Sequence[int] | int | None

_LOWEST = {FLOAT: -math.inf, INTEGER: -(1 << 63), BOOLEAN: 0}
_HIGHEST = {FLOAT: math.inf, INTEGER: (1 << 63) - 1, BOOLEAN: 1}


def _list_axes(x: Tensor, axes: Axes) -> tuple[int, ...]:
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return tuple(axis % x.rank for axis in listed if x.rank)


def _convert(x: Tensor, kind: str) -> Tensor:
    return x if x.kind == kind else combine(lambda a: a, x, kind=kind)


def add_up(x: Tensor, axes: Axes) -> Tensor:
    return x.reduce(Reduction(_list_axes(x, axes), 0, operator.add))


def average(x: Tensor, axes: Axes, correction: float = 0) -> Tensor:
    count = multiply(x.shape[axis] for axis in _list_axes(x, axes))
    return combine(operator.truediv, add_up(x, axes), count - correction)


def find_highest(x: Tensor, axes: Axes) -> Tensor:
    return x.reduce(Reduction(_list_axes(x, axes), _LOWEST[x.kind], Scalar.max))


def find_lowest(x: Tensor, axes: Axes) -> Tensor:
    return x.reduce(Reduction(_list_axes(x, axes), _HIGHEST[x.kind], Scalar.min))


def measure_spread(x: Tensor, axes: Axes, correction: float = 0) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = average(x.store(), axes)
    return mean, average(combine(lambda a, b: (a - b) * (a - b), x, mean), axes, correction)


@lowers("sum.dim_IntList", "sum.default")
def _sum(call: Call, x: Tensor, axes: Axes, *_: object) -> Tensor:
    axes = axes if isinstance(axes, list) else None
    return reshape(add_up(_convert(x, call.kind), axes), call.shape)


@lowers("mean.dim", "mean.default")
def _mean(call: Call, x: Tensor, axes: Axes, *_: object) -> Tensor:
    return reshape(
        average(_convert(x, FLOAT), axes if isinstance(axes, list) else None), call.shape
    )


@lowers("prod.dim_int", "prod.default")
def _product(call: Call, x: Tensor, axis: Axes, *_: object) -> Tensor:
    axes = _list_axes(x, axis if isinstance(axis, int) else None)
    return reshape(_convert(x, call.kind).reduce(Reduction(axes, 1, operator.mul)), call.shape)


@lowers("var.correction")
def _variance(call: Call, x: Tensor, axes: Axes, correction: float | None, *_: object) -> Tensor:
    return reshape(measure_spread(x, axes, 1 if correction is None else correction)[1], call.shape)


@lowers("amax", "max.default")
def _highest(call: Call, x: Tensor, axes: Axes = None, *_: object) -> Tensor:
    return reshape(find_highest(x, axes), call.shape)


@lowers("amin", "min.default")
def _lowest(call: Call, x: Tensor, axes: Axes = None, *_: object) -> Tensor:
    return reshape(find_lowest(x, axes), call.shape)


@lowers("any")
def _any(call: Call, x: Tensor, axes: Axes = None, *_: object) -> Tensor:
    return _highest(call, _convert(_convert(x, BOOLEAN), INTEGER), axes)


def _locate_extreme(call: Call, x: Tensor, axis: int | None, is_highest: bool) -> list[Tensor]:
    """The extreme and its first place. A NaN is more extreme than any number."""
    x = x.store() if axis is not None else reshape(x.store(), [multiply(x.shape)])
    axis = axis or 0
    extreme = (find_highest if is_highest else find_lowest)(x, axis)
    is_it = combine(
        lambda a, b: a.equals(b) | ~a.equals(a), x, extreme, kind=x.kind, result=BOOLEAN
    )
    places = combine(
        lambda found, place: found.to(BOOLEAN).select(place, _HIGHEST[INTEGER]),
        is_it,
        count_to(x, axis),
        kind=INTEGER,
    )
    return [reshape(own, call.shape) for own in (extreme, find_lowest(places, axis))]


lowers("max.dim")(lambda call, x, axis, _: _locate_extreme(call, x, axis, True))
lowers("min.dim")(lambda call, x, axis, _: _locate_extreme(call, x, axis, False))
lowers("argmax")(lambda call, x, axis, _: _locate_extreme(call, x, axis, True)[1])
lowers("argmin")(lambda call, x, axis, _: _locate_extreme(call, x, axis, False)[1])


def _pair_up(x: Tensor, axis: int, length: Size) -> Tensor:
    """For each of so many places along the axis, all of that axis as a new last one."""
    order = [*put(range(x.rank), axis, x.rank), axis % x.rank]
    return expand(
        permute(unsqueeze(x.store(), -1), order), [*put(x.shape, axis, length), x.shape[axis]]
    )


@lowers("cumsum")
def _accumulate(call: Call, x: Tensor, axis: int, *_: object) -> Tensor:
    pairs = _pair_up(x, axis, x.shape[axis])
    places = count_to(pairs, -1), count_to(pairs, axis % x.rank)
    is_earlier = combine(operator.le, *places, kind=INTEGER, result=BOOLEAN)
    terms = combine(lambda c, a: c.to(BOOLEAN).select(a, 0), is_earlier, pairs, kind=call.kind)
    return reshape(add_up(terms, -1), call.shape)


@lowers("histc")
def _count_in_bins(_: Call, x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if low == high:
        raise Unsupported("it must have a range")
    values = _pair_up(reshape(x, [multiply(x.shape)]), 0, bins)

    def is_in(a: Scalar, number: Scalar) -> Scalar:
        own = ((a - low) * bins / (high - low)).math("floor").min(bins - 1)
        return own.equals(number) & (a <= high)

    return reshape(add_up(combine(is_in, values, count_to(values, 0)), -1), [bins])


def _order(call: Call, x: Tensor, axis: int, is_descending: bool) -> list[Tensor]:
    """Compares each pair. Equal elements keep their order, and a NaN is the highest."""
    axis %= x.rank
    others = _pair_up(x, axis, x.shape[axis])

    def is_under(a: Scalar, b: Scalar) -> Scalar:
        return (a < b) | (a.equals(a) & ~b.equals(b))

    def precedes(other: Scalar, own: Scalar, is_earlier: Scalar) -> Scalar:
        low, high = (own, other) if is_descending else (other, own)
        return is_under(low, high) | (~is_under(high, low) & is_earlier.to(BOOLEAN))

    places = count_to(others, -1), count_to(others, axis)
    is_earlier = combine(operator.lt, *places, kind=INTEGER, result=BOOLEAN)
    before = combine(precedes, others, unsqueeze(x, -1), is_earlier, kind=x.kind, result=INTEGER)
    ranks = _pair_up(reshape(add_up(before, -1), x.shape), axis, call.shape[axis])
    chosen = combine(
        lambda rank, wanted, place: rank.equals(wanted).select(place, 0),
        ranks,
        count_to(ranks, axis),
        count_to(ranks, -1),
        kind=INTEGER,
    )
    found = reshape(add_up(chosen, -1), call.shape)
    return [gather(x, axis, found), found]


def gather(x: Tensor, axis: int, places: Tensor) -> Tensor:
    x.store()
    return Tensor(
        x.function,
        places.shape,
        x.kind,
        lambda f, i: x.at(f, put(i, axis, f.confine(places.at(f, i), x.shape[axis]))),
        places.cost + 1,
    )


lowers("sort.default")(lambda call, x, axis, descends: _order(call, x, axis, descends))
lowers("sort.stable")(lambda call, x, _, axis, descends: _order(call, x, axis, descends))
lowers("topk")(lambda call, x, _k, axis, descends, _: _order(call, x, axis, descends))
