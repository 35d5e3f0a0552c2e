"""One `linalg.generic`: loop 0 runs over rows, the next ones over columns, and the rest add up."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import sympy

from .function import Buffer, Function
from .indices import Counter, Index, linearize
from .scalars import INDEX, INTEGER, Block, Operand, Scalar, spell_number
from .sizes import Shape, Size, divide, is_static, multiply


@dataclass(frozen=True)
class Layout:
    """Which axes of a tensor make its rows, and which its columns, from the outermost."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]


@dataclass(frozen=True)
class Reduction:
    axes: tuple[int, ...]
    start: float
    step: Callable[[Scalar, Scalar], Scalar]


@dataclass(frozen=True)
class Read:
    buffer: Buffer
    row: Index
    column: Index


class Formula(Block):
    """`splits` has, for each loop that is to be two, the extent of the inner one."""

    def __init__(
        self, function: Function, shape: Shape, layout: Layout, splits: dict[Counter, Size]
    ) -> None:
        super().__init__(function.name_size)
        self.function, self._splits = function, splits
        self.indices = [self._expand(Counter((axis,), size)) for axis, size in enumerate(shape)]
        self.elements: dict[Hashable, Scalar] = {}
        self.reads: dict[str, Read] = {}
        self.used: set[Counter] = set()

        def flatten(axes: Sequence[int]) -> Index:
            return linearize([self.indices[a] for a in axes], [shape[a] for a in axes])

        self.row, self.column = flatten(layout.rows), flatten(layout.columns)
        self.rows = multiply(shape[axis] for axis in layout.rows)
        self.is_dynamic = not is_static(self.rows)
        self._columns = list(self.column.steps) or [Counter((), 1)]
        others = [a for a in range(len(shape)) if a not in layout.rows + layout.columns]
        self._sums = list(flatten(others).steps)
        self._loops = {c: n for n, c in enumerate([*self._columns, *self._sums], start=1)}
        self._inputs: dict[tuple[str, str, str], Scalar] = {}

    def _expand(self, counter: Counter) -> Index:
        if (inner := self._splits.get(counter)) is None:
            return Index([(counter, 1)])
        assert isinstance(counter.name, tuple)
        outer = self._expand(Counter((*counter.name, 0), divide(counter.extent, inner)))
        return linearize([outer, self._expand(Counter((*counter.name, 1), inner))], [1, inner])

    # Indices

    def make(self, value: Operand, kind: str) -> Scalar:
        if isinstance(value, sympy.Symbol) and value in self.function.items:
            value = self.function.items[value].at(self, [])
        if not isinstance(value, Index):
            return super().make(value, kind)
        self.used.update(value.steps)
        if value == self.row and value.steps:
            return self.emit("linalg.index 0 : index", INDEX).to(kind)
        terms = [self._count(c) * s if s != 1 else self._count(c) for c, s in value.steps.items()]
        if value.offset != 0 or not terms:
            terms.insert(0, self.make(value.offset, INDEX))
        return sum(terms[1:], terms[0]).to(kind)

    def _count(self, counter: Counter) -> Scalar:
        if isinstance(counter.name, str):
            return Scalar(self, counter.name, INDEX)
        if counter in self._loops:
            return self.emit(f"linalg.index {self._loops[counter]} : index", INDEX)
        value, step = self.make(self.row, INDEX), self.row.steps[counter]
        if step != 1:
            value = value.apply("arith.divui", step)
        is_outermost = multiply([step, counter.extent]) == self.rows
        return value if is_outermost else value.apply("arith.remui", counter.extent)

    def confine(self, value: Scalar, size: Size) -> Index:
        """A computed place in an axis. One that lies outside becomes the last."""
        return Index([(Counter(value.to(INDEX).apply("arith.minui", size - 1).name, size), 1)])

    def divide(self, index: Index, divisor: Size, extent: Size) -> tuple[Index, Index]:
        """The quotient, which is under `extent`, and the remainder."""
        high, low = index.part(divisor)
        if low.is_within(divisor):
            return high, low
        low.split_at(divisor)
        # The terms under some factor of the divisor stay as they are, and so stay contiguous.
        factors = [s for s in index.steps.values() if is_static(s) and s > 1 and divide(divisor, s)]
        unit = max((s for s in factors if index.part(s)[1].is_within(s)), default=1)
        high, low = index.part(unit)
        value, rest = self.make(high, INDEX), divide(divisor, unit)
        quotient = Counter(value.apply("arith.divui", rest).name, extent)
        remainder = Counter(value.apply("arith.remui", rest).name, rest)
        return Index([(quotient, 1)]), Index([(remainder, unit)]) + low

    def delinearize(self, flat: Index, shape: Sequence[Size]) -> list[Index]:
        indices: list[Index] = []
        for axis in range(len(shape) - 1, 0, -1):
            flat, index = self.divide(flat, shape[axis], multiply(shape[:axis]))
            indices.insert(0, index)
        return [flat, *indices][: len(shape)]

    # Reading

    def has_rows_of(self, buffer: Buffer) -> bool:
        is_same = (buffer.rows, buffer.is_dynamic) == (self.rows, self.is_dynamic)
        return is_same and not (buffer.is_input and buffer.is_dynamic)

    def _spell_affine(self, index: Index, size: int) -> str | None:
        """None unless linalg can follow the index, and it stays within its axis."""
        if not index.is_within(size) or not is_static(index.offset):
            return None
        terms = [str(index.offset)] * (index.offset != 0 or not index.steps)
        for counter, step in index.steps.items():
            is_fixed = is_static(counter.extent) and is_static(step)
            if counter not in self._loops or not is_fixed or step < 0:
                return None
            # A loop that is an index by itself must be as long as the axis.
            if index == Index([(counter, 1)]) and counter.extent < size:
                return None
            terms.append(f"d{self._loops[counter]}" + f" * {step}" * (step != 1))
        return " + ".join(terms)

    def _add_input(self, name: str, type: str, indices: str, element: str) -> Scalar:
        new = Scalar(self, f"%in{len(self._inputs)}", element)
        return self._inputs.setdefault((name, type, indices), new)

    def read(self, buffer: Buffer, row: Index, column: Index) -> Scalar:
        if row == self.row and self.has_rows_of(buffer):
            across: str | None = "d0"
        else:
            across = None if buffer.is_dynamic else self._spell_affine(row, buffer.rows)
        if across and (along := self._spell_affine(column, buffer.width)):
            value = self._add_input(buffer.name, buffer.type, f"{across}, {along}", buffer.element)
        else:
            at = f"{self.make(row, INDEX).name}, {self.make(column, INDEX).name}"
            text = f"tensor.extract {buffer.name}[{at}] : {buffer.type}"
            value = self.emit(text, buffer.element)
        self.used.update(row.steps, column.steps)
        self.reads[value.name] = Read(buffer, row, column)
        return value

    # Writing

    def _build_empty(self, rows: Size, is_dynamic: bool, rest: str) -> tuple[str, str]:
        type = f"tensor<{'?' if is_dynamic else rows}x{rest}>"
        count = self.function.name_size(rows) if is_dynamic else ""
        return self.function.emit(f"tensor.empty({count}) : {type}"), type

    def _bound_sums(self) -> None:
        """linalg takes a loop's length from an input, so each sum gets one that counts to it."""
        for counter in self._sums:
            loop = f"d{self._loops[counter]}"
            if any(loop in indices.split(", ") for _, _, indices in self._inputs):
                continue
            ruler = Formula(self.function, (counter.extent,), Layout((0,), ()), {})
            made = ruler.finish(ruler.emit("linalg.index 0 : index", INDEX).to(INTEGER), None)
            self._add_input(made.name, made.type, f"{loop}, 0", INTEGER)

    def finish(self, value: Scalar, reduction: Reduction | None) -> Buffer:
        extents, kind = [counter.extent for counter in self._columns], value.kind
        result = Buffer("", self.rows, multiply(extents), kind, self.is_dynamic)
        rest = "x".join([*map(str, extents), kind])
        start, type = self._build_empty(self.rows, self.is_dynamic, rest)
        if reduction:
            first = self.function.emit(f"arith.constant {spell_number(reduction.start, kind)}")
            fill = f"linalg.fill ins({first} : {kind}) outs({start} : {type}) -> {type}"
            start, value = (
                self.function.emit(fill),
                reduction.step(Scalar(self, "%out", kind), value),
            )
        self._bound_sums()

        loops = [f"d{loop}" for loop in range(len(self._loops) + 1)]
        written = loops[: len(extents) + 1]
        maps = [*(indices for _, _, indices in self._inputs), ", ".join(written)]
        spelled = ", ".join(f"affine_map<({', '.join(loops)}) -> ({own})>" for own in maps)
        kinds = ", ".join('"parallel"' if loop in written else '"reduction"' for loop in loops)
        names, types = (", ".join(key[part] for key in self._inputs) for part in (0, 1))
        arguments = [f"{x.name}: {x.kind}" for x in self._inputs.values()] + [f"%out: {kind}"]
        lines = [
            f"linalg.generic {{indexing_maps = [{spelled}], iterator_types = [{kinds}]}}",
            "  " + f"ins({names} : {types}) " * bool(names) + f"outs({start} : {type}) {{",
            f"^bb0({', '.join(arguments)}):",
            *(f"  {name} = {text}" for text, name in self.ops.items()),
            f"  linalg.yield {value.name} : {kind}",
            f"}} -> {type}",
        ]
        made = self.function.define(result, "\n    ".join(lines))
        if len(extents) == 1:
            return made
        axes = f"[[0], {list(range(1, len(written)))}]"
        text = f"tensor.collapse_shape {made.name} {axes} : {type} into {result.type}"
        return self.function.define(result, text)
