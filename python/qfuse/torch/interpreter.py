"""From the program that `torch.export` gives to an entry of the graph."""

import operator
from collections.abc import Hashable, Iterator
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from ..errors import Error
from .graph.function import Function
from .graph.scalars import FLOAT, INTEGER
from .graph.sizes import Shape, Size, Symbols, Unsupported, is_symbolic, list_margins, to_size
from .graph.tensors import Tensor, give_result, hold, take_input
from .graph.weights import Weights
from .ops import LOWERINGS, Call
from .ops.pointwise import combine
from .ops.reductions import find_highest
from .ops.views import reshape

# These check what the trace has already seen.
_ASSERTIONS = {"aten::_assert_tensor_metadata", "aten::sym_constrain_range_for_size"}


def find_lowering(op: Any) -> Any:
    if not hasattr(op, "_schema"):
        return None
    return LOWERINGS.get(f"{op._schema.name}.{op._overloadname}") or LOWERINGS.get(op._schema.name)


def _get_shape(example: torch.Tensor) -> Shape:
    return tuple(map(to_size, example.shape))


def _get_module(node: Node) -> tuple[str, str]:
    """The path and the class of the innermost module."""
    path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
    return path, str(kind).rpartition(".")[2]


def _freeze(value: Any) -> Hashable:
    """1 and 1.0 are equal in Python, but give other results."""
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return type(value), repr(value) if isinstance(value, float) else value


def _list_conditions(program: Any, examples: list[torch.Tensor]) -> Iterator[Any]:
    """What the trace took for granted of the sizes."""
    for size, bounds in program.range_constraints.items():
        # PyTorch takes every dynamic size to be at least 2, and then lets it be 1.
        if isinstance(bounds.lower, sympy.Integer) and bounds.lower > 2:
            yield sympy.Ge(size, bounds.lower)
        if isinstance(bounds.upper, sympy.Integer):
            yield sympy.Le(size, bounds.upper)
    if sizes := [size for example in examples for size in example.shape if is_symbolic(size)]:
        known = sizes[0].node.shape_env
        yield from (known.replace(guard.expr) for guard in known.guards)


class Interpreter:
    """`prefix` comes before the paths of the program's modules."""

    def __init__(self, program: Any, name: str, prefix: str, weights: Weights) -> None:
        self._program, self._prefix = program, prefix
        self._values: dict[Node, Any] = {}
        self._results: dict[Hashable, Any] = {}
        self._verdict: Tensor | None = None
        # The constants that are parameters or follow from some, by their ids.
        self._learned: set[int] = set()
        nodes = {node.name: node for node in program.graph.nodes}
        specs = {nodes[s.arg.name]: s for s in program.graph_signature.input_specs if s.arg.name}
        inputs = {
            node: node.meta["val"]
            for node, spec in specs.items()
            if spec.kind == InputKind.USER_INPUT and isinstance(node.meta["val"], torch.Tensor)
        }
        shapes = {node.name: _get_shape(example) for node, example in inputs.items()}
        self.function = function = Function(name, Symbols(shapes), weights)
        for node, example in inputs.items():
            self._values[node] = take_input(function, shapes[node.name], example.dtype)
        # As a size, each symbol is checked to be positive. An axis such as s + 1 does not say so.
        axes = {size for shape in shapes.values() for size in shape}
        for symbol in sorted(function.symbols.descriptions.keys() - axes, key=str):
            function.name_size(symbol)
        for condition in _list_conditions(program, list(inputs.values())):
            if function.symbols.knows(condition):
                function.require(condition)
        stored = {**program.state_dict, **program.constants}
        for node, spec in specs.items():
            if isinstance(tensor := stored.get(spec.target), torch.Tensor):
                if tensor.is_meta:
                    raise Unsupported(f"'{prefix}{spec.target}' has no values")
                self._values[node] = tensor.detach().cpu()
                if spec.kind == InputKind.PARAMETER:
                    self._learned.add(id(self._values[node]))

    def run(self) -> None:
        *nodes, end = self._program.graph.nodes
        for node in nodes:
            try:
                if node.op == "call_function":
                    self._values[node] = self._call(node)
            except Unsupported as reason:
                path, kind = _get_module(node)
                place = f"'{self._prefix}{path}'" if path else f"the entry '{self.function.name}'"
                name = getattr(node.target, "__name__", node.target)
                if hasattr(node.target, "namespace"):
                    name = f"{node.target.namespace}.{name}"
                raise Error(f"cannot export {name} in {place} ({kind}): {reason}") from None
        for spec, node in zip(self._program.graph_signature.output_specs, end.args[0], strict=True):
            if spec.kind != OutputKind.USER_OUTPUT:
                raise Unsupported(f"it changes '{spec.target}', and an entry keeps no state")
            if isinstance(node, Node) and isinstance(node.meta["val"], torch.Tensor):
                give_result(self._hold(self._get(node)), node.meta["val"].dtype)
            elif node is not None:
                raise Unsupported(f"it returns {node}, which is no tensor")
        if self._verdict:
            give_result(self._verdict, torch.int64)

    def _add_check(self, message: str, fault: Tensor) -> None:
        """The earliest fault is the one that the call reports."""
        self.function.checks.append(message)
        number, found = len(self.function.checks), reshape(find_highest(fault, None), [])
        self._verdict = combine(
            lambda earlier, own: (earlier > 0).select(earlier, own * number),
            self._verdict or 0,
            found,
            kind=INTEGER,
        )

    def _get(self, node: Node) -> Any:
        if node in self._values:
            return self._values[node]
        if is_symbolic(value := node.meta.get("val")):
            raise Unsupported(f"the input '{node.name}' is a dynamic number; pass it as a tensor")
        return value

    def _hold(self, value: Any) -> Any:
        """A constant as a tensor of the graph."""
        if not isinstance(value, torch.Tensor):
            return value
        if (key := ("constant", id(value))) not in self._results:
            self._results[key] = hold(self.function, value, id(value) in self._learned)
        return self._results[key]

    def _call(self, node: Node) -> Any:
        op, example = node.target, node.meta.get("val")
        name = op._schema.name if hasattr(op, "_schema") else ""
        if name in _ASSERTIONS:
            return None
        if is_symbolic(example) and self._can_compute(size := to_size(example)):
            return size
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), self._get)
        if name == "aten::_assert_scalar":
            return self._assert(*arguments)
        if name == "aten::_local_scalar_dense" and is_symbolic(example):
            (symbol,) = size.free_symbols
            self.function.items[symbol] = reshape(self._hold(arguments[0]), []).store()
            return size
        if op is operator.getitem:
            items, position = arguments
            if position >= len(items):
                if node.users:
                    raise Unsupported(f"qfuse lacks result {position} of {node.args[0].target}")
                return None
            return self._share(items[position], node)
        if not self._can_fold(op, operands := tree_leaves((arguments, keywords))):
            return self._share(self._lower(node, arguments, keywords), node)
        result = op(*arguments, **keywords)
        if not self._learned.isdisjoint(map(id, operands)):
            self._learned.update(id(own) for own in tree_leaves(result) if torch.is_tensor(own))
        return result

    def _lower(self, node: Node, arguments: Any, keywords: Any) -> Any:
        op, example = node.target, node.meta.get("val")
        if not (lowering := find_lowering(op)):
            raise Unsupported("qfuse lacks this op")
        given = dict(zip((own.name for own in op._schema.arguments), arguments, strict=False))
        given |= keywords
        values = [given.get(own.name, own.default_value) for own in op._schema.arguments]
        values = tree_map(self._hold, values)
        if (key := (op, _freeze(values))) not in self._results:
            first = torch.empty(()) if example is None else tree_leaves(example)[0]
            if not all(map(self.function.symbols.knows, shape := _get_shape(first))):
                raise Unsupported("the shape of its result depends on values")
            module = (self._prefix + _get_module(node)[0]).rstrip(".")
            self.function.place = module or self.function.name
            call = Call(self.function, module, shape, first.dtype, [])
            self._results[key] = lowering(call, *values)
            for message, fault in call.faults:
                self._add_check(f"in '{self.function.place}', {message}", fault)
        return self._results[key]

    def _can_compute(self, size: Size) -> bool:
        symbols: set[Size] = getattr(size, "free_symbols", set()) - self.function.items.keys()
        return all(map(self.function.symbols.knows, symbols))

    def _assert(self, condition: Size, message: str) -> None:
        if self.function.symbols.knows(condition):
            return self.function.require(condition)
        least = sympy.Min(*list_margins(condition))
        fault = Tensor(self.function, [], INTEGER, lambda f, _: f.make(least, FLOAT) < 0)
        return self._add_check(message, fault)

    @staticmethod
    def _can_fold(op: Any, operands: list[Any]) -> bool:
        """PyTorch itself computes what no input affects."""
        if any(isinstance(operand, Tensor | sympy.Basic) for operand in operands):
            return False
        if not hasattr(op, "_schema"):
            return not isinstance(op, torch._ops.HigherOrderOperator)
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        return op.namespace != "qfuse" and not is_random and "empty" not in op._schema.name

    @staticmethod
    def _share(value: Any, node: Node) -> Any:
        """Stores floats that several ops read."""
        results = (user.meta.get("val") for user in node.users)
        readers = [own for own in results if own is not None and not is_symbolic(own)]
        if isinstance(value, Tensor) and value.kind == FLOAT and len(readers) > 1:
            value.store()
        return value
