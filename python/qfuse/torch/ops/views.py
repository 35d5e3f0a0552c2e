"""Ops that only move elements."""

import itertools
from collections.abc import Sequence

from sympy import Max, Min

from ..graph.formula import Formula
from ..graph.indices import Index, linearize
from ..graph.scalars import INDEX, Operand, Scalar
from ..graph.sizes import Size, Unsupported, is_at_most, is_static, multiply, to_size
from ..graph.tensors import Indices, Tensor
from .registry import Call, lowers


def put(items: Sequence[Size], axis: int, item: Size) -> list[Size]:
    """A shape, or indices, with another item at one axis."""
    changed = list(items)
    changed[axis] = item
    return changed


def _pair_axes(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold equally many elements in both shapes."""
    ends = {multiply(new[:end]): end for end in range(len(new) + 1)}
    cuts = [(end, ends.get(multiply(old[:end]))) for end in range(1, len(old))]
    bounds = [(0, 0), *(cut for cut in cuts if cut[1] is not None), (len(old), len(new))]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in itertools.pairwise(bounds)]


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    counts = {multiply(x.shape), multiply(shape)}
    if len(counts) > 1 and all(map(is_static, counts)):
        raise Unsupported(f"qfuse would give {list(x.shape)}, and PyTorch {list(shape)}")
    runs = _pair_axes(x.shape, shape)

    def locate(formula: Formula, indices: Indices) -> Indices:
        flats = [(linearize(indices[new], shape[new]), x.shape[old]) for old, new in runs]
        return [index for flat, sizes in flats for index in formula.delinearize(flat, sizes)]

    return x if x.shape == tuple(shape) else x.view(shape, locate)


def permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    order = [axis % x.rank for axis in axes]
    shape = [x.shape[axis] for axis in order]
    return x.view(shape, lambda _, i: [i[order.index(axis)] for axis in range(x.rank)])


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    def locate(_: Formula, indices: Indices) -> Indices:
        own = zip(indices[len(shape) - x.rank :], x.shape, strict=True)
        return [Index() if size == 1 else index for index, size in own]

    return x if x.shape == tuple(shape) else x.view(shape, locate)


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    axis %= x.rank + 1
    return reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


def narrow(x: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    return x.view(put(x.shape, axis, length), lambda _, i: put(i, axis, i[axis] * step + start))


def choose_within(formula: Formula, index: Index, size: Size, yes: Scalar, no: Operand) -> Scalar:
    """`yes` where the index lies within the size."""
    if not index.is_at_least(0):
        yes = (formula.make(index, INDEX) < 0).select(no, yes)
    return yes if index.is_under(size) else (formula.make(index, INDEX) < size).select(yes, no)


def pad(x: Tensor, before: Sequence[Size], shape: Sequence[Size], value: Operand) -> Tensor:
    def element(formula: Formula, indices: Indices) -> Scalar:
        inner = [index - count for index, count in zip(indices, before, strict=True)]
        result = x.at(formula, inner)
        for index, count, old, new in zip(inner, before, x.shape, shape, strict=True):
            if count != 0 or old != new:
                result = choose_within(formula, index, old, result, value)
        return result

    is_same = x.shape == tuple(shape) and all(count == 0 for count in before)
    return x if is_same else Tensor(x.function, shape, x.kind, element, x.cost)


def _find_start(start: Size | None, size: Size) -> Size:
    """As a slice's, which counts from the end if it is negative, and stays within the axis."""
    start = start or 0
    if is_at_most(0, start):
        return start
    if not is_at_most(start, -1):
        return to_size(start + size * Min(1, Max(0, -start)))
    return to_size(size + start if is_at_most(-start, size) else Max(0, size + start))


@lowers("view.default", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "clone", "alias")
@lowers("detach", "lift_fresh_copy", "contiguous")
def _reshape(call: Call, x: Tensor, *_: object) -> Tensor:
    return reshape(x, call.shape)


@lowers("permute")
def _permute(_: Call, x: Tensor, axes: list[int]) -> Tensor:
    return permute(x, axes)


@lowers("expand")
def _expand(call: Call, x: Tensor, *_: object) -> Tensor:
    return expand(x, call.shape)


@lowers("slice")
def _slice(call: Call, x: Tensor, axis: int, start: Size, _end: Size, step: Size) -> Tensor:
    return narrow(x, axis, _find_start(start, x.shape[axis]), call.shape[axis], step)


@lowers("select")
def _select(call: Call, x: Tensor, axis: int, place: Size) -> Tensor:
    return reshape(narrow(x, axis, _find_start(place, x.shape[axis]), 1), call.shape)


@lowers("split_with_sizes")
def _split(_: Call, x: Tensor, lengths: list[Size], axis: int) -> list[Tensor]:
    starts = itertools.accumulate(lengths, initial=0)
    return [narrow(x, axis, start, length) for length, start in zip(lengths, starts, strict=False)]


@lowers("flip")
def _flip(_: Call, x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers("repeat")
def _repeat(call: Call, x: Tensor, counts: list[Size]) -> Tensor:
    shape = [1] * (len(counts) - x.rank) + list(x.shape)
    apart = reshape(x.store(), [own for size in shape for own in (1, size)])
    repeated = [own for pair in zip(counts, shape, strict=True) for own in pair]
    return reshape(expand(apart, repeated), call.shape)


@lowers("unfold")
def _unfold(call: Call, x: Tensor, axis: int, _size: int, step: int) -> Tensor:
    axis %= x.rank
    return x.store().view(call.shape, lambda _, i: put(i[:-1], axis, i[axis] * step + i[-1]))


@lowers("diagonal")
def _diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    def locate(_: Formula, indices: Indices) -> Indices:
        own = {first % x.rank: max(-offset, 0), second % x.rank: max(offset, 0)}
        others = iter(indices)
        return [indices[-1] + own[axis] if axis in own else next(others) for axis in range(x.rank)]

    return x.view(call.shape, locate)


@lowers("constant_pad_nd")
def _pad(call: Call, x: Tensor, widths: list[Size], value: float) -> Tensor:
    before = widths[::2][::-1]
    return pad(x, [0] * (x.rank - len(before)) + before, call.shape, value)


@lowers("cat")
def _concatenate(call: Call, tensors: list[Tensor], axis: int) -> Tensor:
    pieces = [x for x in tensors if 0 not in x.shape]
    if len(pieces) > 1:
        pieces = [x.store() if x.cost > 4 else x for x in pieces]

    def element(formula: Formula, indices: Indices) -> Scalar:
        index, result = indices[axis], None
        for x in pieces:
            if not index.is_under(0) and not index.is_at_least(x.shape[axis]):
                own = x.at(formula, put(indices, axis, index)).to(call.kind)
                result = (formula.make(index, INDEX) < 0).select(result, own) if result else own
            index -= x.shape[axis]
        return result or formula.make(0, call.kind)

    cost = sum(x.cost for x in pieces) + len(pieces) - 1
    return Tensor(call.function, call.shape, call.kind, element, max(cost, 0))


def _overwrite(call: Call, x: Tensor, source: Tensor, axis: int, start: Size, step: Size) -> Tensor:
    if not is_static(step):
        raise Unsupported("its step must be fixed")
    first, length = _find_start(start, x.shape[axis]), source.shape[axis]
    if length == 0:
        return x

    def element(formula: Formula, indices: Indices) -> Scalar:
        old, offset = x.at(formula, indices), indices[axis] - first
        index, rest = formula.divide(offset, step, length)
        new = source.at(formula, put(indices, axis, index)).to(call.kind)
        new = choose_within(formula, rest, 1, new, old)
        return choose_within(formula, offset, length * step, new, old)

    return Tensor(call.function, call.shape, call.kind, element, x.cost + source.cost + 1)


@lowers("slice_scatter")
def _scatter_slice(
    call: Call, x: Tensor, source: Tensor, axis: int, start: Size, _end: Size, step: Size
) -> Tensor:
    return _overwrite(call, x, source, axis, start, step)


@lowers("select_scatter")
def _scatter_selection(call: Call, x: Tensor, source: Tensor, axis: int, place: Size) -> Tensor:
    return _overwrite(call, x, unsqueeze(source, axis), axis, place, 1)
