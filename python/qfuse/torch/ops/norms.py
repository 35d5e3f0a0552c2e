"""Softmax, and the norms. The statistics that they also return are for training alone."""

import math
import operator

from ..graph.sizes import Size
from ..graph.tensors import Tensor
from .pointwise import combine
from .reductions import add_up, find_highest, measure_spread
from .registry import Call, lowers
from .views import reshape


def soften(x: Tensor, axis: int, allows_none: bool = False) -> Tensor:
    """With `allows_none`, scores that are all minus infinity give zeros."""
    top = find_highest(x.store(), axis)
    if allows_none:
        top = combine(lambda a: a.equals(-math.inf).select(0, a), top)
    weights = combine(lambda a, b: (a - b).math("exp"), x, top).store()
    # The highest score weighs 1.
    return combine(
        operator.mul, weights, combine(lambda a: a.like(1) / a.max(1), add_up(weights, axis))
    )


lowers("_softmax")(lambda _, x, axis, _half: soften(x, axis))
lowers("_safe_softmax")(lambda _, x, axis, _dtype: soften(x, axis, allows_none=True))


@lowers("_log_softmax")
def _log_softmax(_: Call, x: Tensor, axis: int, _half: bool) -> Tensor:
    lower = combine(operator.sub, x.store(), find_highest(x, axis))
    total = add_up(combine(lambda a: a.math("exp"), lower), axis)
    return combine(operator.sub, lower, combine(lambda a: a.math("log"), total))


def _standardize(x: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    factor = combine(lambda a: (a + epsilon).math("rsqrt"), variance)
    return combine(lambda a, b, c: (a - b) * c, x, mean, factor)


def _scale(x: Tensor, gains: Tensor | None, biases: Tensor | None) -> list[Tensor]:
    x = combine(operator.mul, x, gains) if gains else x
    return [combine(operator.add, x, biases) if biases else x]


def _by_channel(x: Tensor, values: Tensor) -> Tensor:
    return reshape(values, [*values.shape, *[1] * (x.rank - 2)])


@lowers("native_layer_norm")
def _layer_norm(
    _: Call, x: Tensor, shape: list[Size], gains: Tensor | None, biases: Tensor | None, eps: float
) -> list[Tensor]:
    spread = measure_spread(x, range(x.rank - len(shape), x.rank))
    return _scale(_standardize(x, *spread, eps), gains, biases)


@lowers("native_group_norm")
def _group_norm(
    _: Call, x: Tensor, gains: Tensor | None, biases: Tensor | None, *rest: Size
) -> list[Tensor]:
    batch, channels, _places, groups, epsilon = rest
    grouped = reshape(x.store(), [batch, groups, channels // groups, *x.shape[2:]])
    spread = measure_spread(grouped, range(2, grouped.rank))
    normed = reshape(_standardize(grouped, *spread, epsilon), x.shape)
    return _scale(normed, gains and _by_channel(x, gains), biases and _by_channel(x, biases))


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    _: Call, x: Tensor, gains: Tensor | None, biases: Tensor | None, *rest: Size
) -> list[Tensor]:
    mean, variance, _momentum, epsilon = rest
    normed = _standardize(x, _by_channel(x, mean), _by_channel(x, variance), epsilon)
    return _scale(normed, gains and _by_channel(x, gains), biases and _by_channel(x, biases))


@lowers("_native_batch_norm_legit.no_stats")
def _instance_norm(
    _: Call, x: Tensor, gains: Tensor | None, biases: Tensor | None, *rest: Size
) -> list[Tensor]:
    normed = _standardize(x, *measure_spread(x, [0, *range(2, x.rank)]), rest[-1])
    return _scale(normed, gains and _by_channel(x, gains), biases and _by_channel(x, biases))
