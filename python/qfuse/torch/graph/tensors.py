"""Tensors of any shape, which are computed only where a formula reads them.

A stored tensor is rows: its dynamic axes, and perhaps others, make the rows, in whatever place
its shape has them. So [batch, heads, length, size] may lie as batch * length rows of heads * size,
and a transpose or a reshape moves nothing.
"""

from collections.abc import Callable, Sequence

import torch

from .formula import Formula, Layout, Reduction
from .function import Buffer, Function, count_row_axes
from .indices import Counter, Index, Split, linearize
from .scalars import BOOLEAN, FLOAT, INTEGER, Scalar, get_kind
from .sizes import Shape, Size, Unsupported, is_static, multiply, to_size
from .weights import spell_bytes

Indices = Sequence[Index]
Element = Callable[[Formula, Indices], Scalar]

# A longer row would leave the cache, and leave threads idle.
_MOST_COLUMNS = 1 << 14
# A formula of more ops takes long to compile, and runs out of registers.
_MOST_COST = 48
_ELEMENTS = {torch.uint8: "i8", torch.int8: "i8", torch.int16: "i16", torch.int32: "i32"}


class Tensor:
    """`cost` counts the ops that an element takes, beyond reading what is stored."""

    def __init__(
        self, function: Function, shape: Sequence[Size], kind: str, element: Element, cost: int = 0
    ) -> None:
        self.function, self.kind, self.cost, self._element = function, kind, cost, element
        self.shape: Shape = tuple(map(to_size, shape))
        self.constant: torch.Tensor | None = None
        self.is_learned = False
        if cost > _MOST_COST:
            self.store()

    @property
    def rank(self) -> int:
        return len(self.shape)

    def at(self, formula: Formula, indices: Indices) -> Scalar:
        """An element outside the shape is some value, which reads no other memory."""
        key = self, tuple(indices)
        if key not in formula.elements:
            formula.elements[key] = formula.make(self._element(formula, indices), self.kind)
        return formula.elements[key]

    def view(
        self, shape: Sequence[Size], locate: Callable[[Formula, Indices], Indices]
    ) -> "Tensor":
        return Tensor(
            self.function, shape, self.kind, lambda f, i: self.at(f, locate(f, i)), self.cost
        )

    def _trace(self, layout: Layout, is_padded: bool = False) -> tuple[Formula, Scalar]:
        if 0 in self.shape:
            raise Unsupported("qfuse cannot store an empty tensor")
        splits: dict[Counter, Size] = {}
        while True:
            formula = Formula(self.function, self.shape, layout, splits)
            formula.is_dynamic |= is_padded
            try:
                return formula, self.at(formula, formula.indices)
            except Split as split:
                splits[split.counter] = split.inner

    def find_unvaried_axes(self) -> set[int]:
        """Some of the axes along which all elements are equal."""
        formula, _ = self._trace(Layout(tuple(range(self.rank)), ()))
        used = {counter.name[0] for counter in formula.used if isinstance(counter.name, tuple)}
        return set(range(self.rank)) - used

    def choose_layout(self, without: Sequence[int] = ()) -> Layout:
        """That of the stored tensor that most of the axes index, so that rows stay rows."""
        formula, _ = self._trace(Layout(tuple(range(self.rank)), ()))

        def find_axes(index: Index) -> list[int]:
            # A dynamic step is longer than any other.
            steps = sorted(
                index.steps.items(), key=lambda t: -abs(t[1]) if is_static(t[1]) else -(1 << 62)
            )
            return list(dict.fromkeys(c.name[0] for c, _ in steps if isinstance(c.name, tuple)))

        reads = [read for read in formula.reads.values() if not read.buffer.is_constant]
        found = [(find_axes(read.row), find_axes(read.column)) for read in reads]
        rows, columns = max(found, key=lambda own: len({*own[0], *own[1]}), default=([], []))
        axes = [a for a in range(self.rank) if a not in without and self.shape[a] != 1]
        static = [axis for axis in axes if is_static(self.shape[axis])]
        first = min(columns, default=self.rank - 1)
        columns += [axis for axis in static if axis >= first and axis not in rows + columns]
        columns = [axis for axis in columns if axis in static]
        while len(columns) > 1 and multiply(self.shape[a] for a in columns) > _MOST_COLUMNS:
            columns.pop(0)
        return Layout(tuple(axis for axis in axes if axis not in columns), tuple(columns))

    def lay_out(self, layout: Layout, element: str = "", is_padded: bool = False) -> Buffer:
        """Stores the tensor, unless it lies so already. `element` may name a narrower integer."""
        if not all(is_static(self.shape[axis]) for axis in layout.columns):
            raise Unsupported("its features must have a fixed size")
        formula, value = self._trace(layout, is_padded)
        if element not in ("", self.kind):
            return formula.finish(value.cast("trunci", element), None)
        read, width = formula.reads.get(value.name), multiply(self.shape[a] for a in layout.columns)
        if (
            read
            and (read.row, read.column, read.buffer.width) == (formula.row, formula.column, width)
            and formula.has_rows_of(read.buffer)
        ):
            return read.buffer
        buffer = formula.finish(value, None)
        if self.cost:
            self._element, self.cost = _read(buffer, self.shape, layout), 0
        return buffer

    def store(self) -> "Tensor":
        """Computes each element now, for a reader that would compute it many times."""
        if self.cost and 0 not in self.shape:
            self.lay_out(self.choose_layout())
        return self

    def reduce(self, reduction: Reduction) -> "Tensor":
        """The reduced axes stay, with a size of 1."""
        layout = self.choose_layout(without=reduction.axes)
        formula, value = self._trace(layout)
        shape = [1 if axis in reduction.axes else size for axis, size in enumerate(self.shape)]
        return wrap(self.function, formula.finish(value, reduction), shape, layout)


def _read(buffer: Buffer, shape: Sequence[Size], layout: Layout) -> Element:
    def flatten(indices: Indices, axes: Sequence[int]) -> Index:
        return linearize([indices[axis] for axis in axes], [shape[axis] for axis in axes])

    return lambda f, i: f.read(buffer, flatten(i, layout.rows), flatten(i, layout.columns))


def wrap(function: Function, buffer: Buffer, shape: Sequence[Size], layout: Layout) -> Tensor:
    return Tensor(function, shape, buffer.element, _read(buffer, shape, layout))


def _get_callers_layout(shape: Shape) -> Layout:
    split = count_row_axes(shape)
    return Layout(tuple(range(split)), tuple(range(split, len(shape))))


def take_input(function: Function, shape: Shape, dtype: torch.dtype) -> Tensor:
    kind = get_kind(dtype)
    buffer = function.add_input(shape, _ELEMENTS.get(dtype, kind))
    read = _read(buffer, shape, _get_callers_layout(shape))
    if buffer.element == kind:
        return Tensor(function, shape, kind, read)
    extend = "extui" if dtype == torch.uint8 else "extsi"
    return Tensor(function, shape, kind, lambda f, i: read(f, i).cast(extend, INTEGER))


def give_result(tensor: Tensor, dtype: torch.dtype) -> None:
    # The C API's integers have a sign.
    element = "i16" if dtype == torch.uint8 else _ELEMENTS.get(dtype, "")
    buffer = tensor.lay_out(_get_callers_layout(tensor.shape), element)
    tensor.function.add_result(buffer, tensor.shape)


def hold(function: Function, constant: torch.Tensor, is_learned: bool) -> Tensor:
    """The constant enters the graph only if a formula reads it. It is learned if it follows from a
    parameter."""
    kind, elements = get_kind(constant.dtype), list[Element]()

    def element(formula: Formula, indices: Indices) -> Scalar:
        if not elements:
            elements.append(_store_constant(function, constant, kind))
        return elements[0](formula, indices)

    tensor = Tensor(function, constant.shape, kind, element)
    tensor.constant, tensor.is_learned = constant, is_learned
    return tensor


def _store_constant(function: Function, constant: torch.Tensor, kind: str) -> Element:
    """One row, which has no axis along which the values repeat."""
    for axis in range(constant.ndim):
        if bool((constant == (first := constant.narrow(axis, 0, 1))).all()):
            constant = first
    if constant.numel() == 1:
        return lambda f, _: f.make(constant.item(), kind)
    # MLIR's text packs booleans into bits, and bytes are faster to read.
    buffer = Buffer(
        "", 1, constant.numel(), "i8" if kind == BOOLEAN else kind, False, is_constant=True
    )
    if kind == FLOAT:
        value = function.weights.add_array(constant)
    else:
        value = f'dense<"0x{spell_bytes(constant if kind == BOOLEAN else constant.long())}">'
    buffer = function.define(buffer, f"arith.constant {value} : {buffer.type}")
    varied = tuple(axis for axis, size in enumerate(constant.shape) if size != 1)
    return _read(buffer, constant.shape, Layout((), varied))
