"""Convolutions and pooling, over the windows of an image with any number of axes."""

import math
import operator
from collections.abc import Sequence

from ..graph.formula import Formula
from ..graph.scalars import FLOAT, INDEX, Scalar
from ..graph.sizes import Size, Unsupported, is_static
from ..graph.tensors import Indices, Tensor, hold
from .pointwise import combine
from .products import add_layer, apply_layer, is_layer
from .reductions import add_up, find_highest
from .registry import Call, lowers
from .views import choose_within, pad, permute, put, reshape, unsqueeze


def _repeat(values: Sequence[int], count: int) -> list[int]:
    """PyTorch lets one value stand for all axes."""
    return list(values) * (count // len(values))


def _slide(
    x: Tensor,
    places: Sequence[Size],
    taps: Sequence[int],
    steps: tuple[Sequence[int], Sequence[Size], Sequence[int]],
    outside: float,
) -> Tensor:
    """The last axes become the windows' places and then their taps. `steps` has the strides, the
    padding and the dilations."""
    strides, padding, dilations = (_repeat(own, len(taps)) for own in steps)
    first = x.rank - len(taps)

    def element(formula: Formula, indices: Indices) -> Scalar:
        moves = zip(indices[first:], strides, indices[x.rank :], dilations, padding, strict=False)
        at = [place * stride + tap * apart - low for place, stride, tap, apart, low in moves]
        result = x.at(formula, [*indices[:first], *at])
        for index, size in zip(at, x.shape[first:], strict=True):
            result = choose_within(formula, index, size, result, outside)
        return result

    return Tensor(x.store().function, [*x.shape[:first], *places, *taps], x.kind, element)


def _spread_out(x: Tensor, strides: Sequence[int]) -> Tensor:
    """With zeros after each element of the image."""
    for axis, stride in enumerate(strides, start=2):
        apart = unsqueeze(x, axis + 1)
        apart = pad(apart, [0] * apart.rank, put(apart.shape, axis + 1, stride), 0)
        x = reshape(apart, put(x.shape, axis, x.shape[axis] * stride))
    return x


def _convolve_whole(
    call: Call, x: Tensor, windows: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """A layer, whose rows are the windows. They keep the order that the image has in memory."""
    assert weight.constant is not None
    places, taps = list(range(2, x.rank)), list(range(x.rank, windows.rank))
    matrix, features = weight.constant, [1, *taps]
    if x.choose_layout().columns[-1:] == (1,):
        matrix, features = matrix.movedim(1, -1), [*taps, 1]
    own = bias.constant if bias else None
    layer = add_layer(call, "convolution", weight, matrix, own)
    rows = apply_layer(permute(windows, [0, *places, *features]), layer, len(features))
    return permute(rows, [0, -1, *range(1, x.rank - 1)])


def _convolve_groups(call: Call, windows: Tensor, weight: Tensor, groups: int) -> Tensor:
    """A formula, whose vectors run along the channels."""
    batch, channels, *places = call.shape
    inputs, *taps = weight.shape[1:]
    order = [*range(1, weight.rank), 0]
    if weight.constant is None:
        weight = permute(weight.store(), order)
    else:
        weight = hold(call.function, weight.constant.permute(order), weight.is_learned)

    def element(formula: Formula, indices: Indices) -> Scalar:
        image, group, member, *rest = indices
        at, (channel, *tap) = rest[: len(places)], rest[len(places) :]
        value = windows.at(formula, [image, group * inputs + channel, *at, *tap])
        return value * weight.at(formula, [channel, *tap, group * (channels // groups) + member])

    shape = [batch, groups, channels // groups, *places, inputs, *taps]
    terms = Tensor(call.function, shape, FLOAT, element)
    return reshape(add_up(terms, range(-1 - len(taps), 0)), call.shape)


@lowers("convolution")
def _convolve(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Size) -> Tensor:
    strides, padding, dilations = (_repeat(own, x.rank - 2) for own in rest[:3])
    is_transposed, groups, taps = rest[3], rest[5], weight.shape[2:]
    if not all(map(is_static, weight.shape)) or call.kind != FLOAT:
        raise Unsupported("its weight must be floats of a fixed shape")
    if is_transposed:
        if weight.constant is None:
            raise Unsupported("its weight must be a constant")
        turned = weight.constant.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        weight = hold(call.function, turned.flip(*range(2, x.rank)), weight.is_learned)
        padding = [d * (n - 1) - low for d, n, low in zip(dilations, taps, padding, strict=True)]
        x, strides = _spread_out(x.store(), strides), [1]
    windows = _slide(x, call.shape[2:], taps, (strides, padding, dilations), 0)
    if groups == 1 and is_layer(weight.constant) and (not bias or is_layer(bias.constant)):
        return _convolve_whole(call, x, windows, weight, bias)
    result = _convolve_groups(call, windows, weight, groups)
    return (
        combine(operator.add, result, reshape(bias, [*bias.shape, *[1] * len(taps)]))
        if bias
        else result
    )


def _pool_highest(call: Call, count: int, x: Tensor, *rest: list[int]) -> list[Tensor]:
    """With no places of the highest elements."""
    taps, strides, padding, dilations = _repeat(rest[0], count), *rest[1:4]
    windows = _slide(x, call.shape[-count:], taps, (strides or taps, padding, dilations), -math.inf)
    return [reshape(find_highest(windows, range(-count, 0)), call.shape)]


def _pool_average(call: Call, count: int, x: Tensor, *rest: Size) -> Tensor:
    taps, strides, padding = _repeat(rest[0], count), rest[1], _repeat(rest[2], count)
    counts_padding, divisor = rest[4:]

    def add_windows(image: Tensor, padding: Sequence[int]) -> Tensor:
        windows = _slide(image, call.shape[-count:], taps, (strides or taps, padding, [1]), 0)
        sums = add_up(windows, range(-count, 0))
        return reshape(sums, sums.shape[:-count])

    # A window that is rounded up reaches past the padding, which never counts.
    counted = padding if counts_padding else [0] * count
    sizes = [size + 2 * low for size, low in zip(x.shape[-count:], counted, strict=True)]
    ones = Tensor(call.function, sizes, FLOAT, lambda f, _: f.make(1, FLOAT))
    divisor = divisor or add_windows(ones, [0] if counts_padding else padding)
    return combine(operator.truediv, add_windows(x, padding), divisor)


for _count in (2, 3):
    lowers(f"max_pool{_count}d_with_indices")(
        lambda call, *rest, count=_count: _pool_highest(call, count, *rest)
    )
    lowers(f"avg_pool{_count}d")(
        lambda call, *rest, count=_count: _pool_average(call, count, *rest)
    )


def _average_bins(x: Tensor, axis: int, bins: Size) -> Tensor:
    size = x.shape[axis]

    def element(formula: Formula, indices: Indices) -> Scalar:
        *at, place = indices
        first = formula.make(at[axis] * size, INDEX).divide(bins, "floor")
        end = formula.make(at[axis] * size + (size + bins - 1), INDEX).divide(bins, "floor")
        is_inside = (first <= place) & (end > place)
        return is_inside.select(x.at(formula, put(at, axis, place)) / (end - first), 0)

    shape = put(x.shape, axis, bins)
    return reshape(add_up(Tensor(x.store().function, [*shape, size], FLOAT, element), -1), shape)


@lowers("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _pool_adaptively(_: Call, x: Tensor, bins: list[Size]) -> Tensor:
    for axis, count in enumerate(bins, start=x.rank - len(bins)):
        x = x if count == x.shape[axis] else _average_bins(x, axis, count)
    return x
