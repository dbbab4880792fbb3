"""A graph of ONNX's operators, and how a recorded graph becomes one."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Final, TypeAlias

import numpy as np

from .._compiler.frontend.places import Site
from .._compiler.passes import simplify
from .._devices.device import CPU
from .._errors import GraphError, ShapeError
from .._graph.node import Constant, Live, Node, Placeholder, Scope, ancestors
from .._graph.subgraph import Subgraph
from .._ops.base import Composite, Concrete, Op, Value, from_host, scalar
from .._ops.lazy import Draw, DrawLike
from .._ops.tuples import TUPLE, Pack, Result
from .._shapes.spec import Spec
from .._shapes.varying import Size
from .._shapes.varying import terms as algebra
from .._shapes.varying.terms import Terms
from .tracing.sizes import Axes, Undecided

Form: TypeAlias = Callable[..., Value | None]
"""`form(graph, op, out, *inputs)` writes an op with ONNX's operators, or with other ops. `out` has
the result's spec. A composite's form may give `None`, and then its expansion serves."""

_REWRITES: Final = (simplify.unpack_tuples, simplify.drop_identities, simplify.drop_units)
_SMALL: Final = 1024
ABSENT: Final = Placeholder("an optional input that is left out")

_ORDERING: Final = "Less LessOrEqual Greater GreaterOrEqual Max Min ArgMax ArgMin"
_LACKS: Final[dict[tuple[str, str | None], str]] = {
    (kind, dtype): wide
    for kinds, dtype, wide in [
        (f"{_ORDERING} ReduceMax ReduceMin Where", "bool_", "i32"),
        ("Neg MatMul ReduceMax ReduceMin ScatterElements", "u8", "i32"),
        ("Expand Pad Trilu", "f16", "f32"),
        ("Expand Pad Trilu", "bf16", "f32"),
    ]
    for kind in kinds.split()
}
"""The dtypes that ONNX or ONNX Runtime lacks for an operator, and one that holds them exactly."""


class Operator(Op):
    """One of ONNX's. `label` becomes part of the node's name, which a runtime's errors show."""

    kind: str
    attributes: tuple[tuple[str, Any], ...]
    label: str = ""


@dataclass(eq=False)
class Body:
    """The main graph, or one that an operator holds. It may use the nodes of those around it."""

    inputs: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    checks: list[Node] = field(default_factory=list)
    """The nodes that must run even if nothing uses them."""


class Unsupported(Exception):
    """The message says what has no ONNX form."""


class Graph(Scope):
    """A scope in which adding an op adds the operators that compute it."""

    def __init__(
        self, forms: Mapping[type[Op], Form], axes: Axes, sites: Mapping[Value, Site]
    ) -> None:
        super().__init__()
        self._forms, self.axes, self._sites = forms, axes, sites
        self.body = Body()
        self.sources: dict[int, tuple[Node, int | None]] = {}
        """The input and the axis that each dynamic size is read from."""
        self.origins: dict[Node, tuple[Op, tuple[Node, ...]]] = {}
        """The outermost op that each node is the result of, and its inputs."""
        self._known: ChainMap[Hashable, Node] = ChainMap()

    def input(self, spec: Spec) -> Node:
        self.body.inputs.append(self.source(Placeholder("an input"), spec, CPU))
        return self.body.inputs[-1]

    @contextmanager
    def inner(self) -> Iterator[Body]:
        """The nodes that are added meanwhile belong to a graph for an operator to hold."""
        outer = self.body, self._known
        self.body, self._known = Body(), self._known.new_child()
        try:
            yield self.body
        finally:
            self.body, self._known = outer

    def copy(self, nodes: Sequence[Node], known: Mapping[Node, Node]) -> list[Node]:
        """The counterparts here of recorded nodes, given those of their placeholders."""
        copies = dict(known)
        for node in ancestors(nodes):
            try:
                if node not in copies:
                    copies[node] = self._counterpart(node, [copies[x] for x in node.inputs])
            except (Unsupported, Undecided, ShapeError) as error:
                raise self._refusal(node, error, nodes) from None
        return [copies[node] for node in nodes]

    def _counterpart(self, node: Node, inputs: Sequence[Node]) -> Node:
        if isinstance(node.op, Op):
            return self.add(node.op, node.spec, tuple(inputs))
        if isinstance(node.op, Constant):
            return self.lift(node.op.value)
        raise Unsupported("a lazy tensor")

    def _refusal(self, node: Node, error: Exception, roots: Sequence[Node]) -> GraphError:
        users = {node: None}  # A draw has no line of its own, but what uses it has.
        for later in ancestors(roots):
            if not users.keys().isdisjoint(later.inputs):
                users[later] = None
        site = next((f" ({self._sites[x]})" for x in users if x in self._sites), "")
        name = node.op.name if isinstance(node.op, Op) else str(error)
        if isinstance(error, Undecided):
            return GraphError(
                f"{name} has no ONNX form while {error} is dynamic{site}; annotate that size as a "
                "`Literal`"
            )
        if isinstance(error, ShapeError):
            return GraphError(f"{name} does not fit all sizes{site}: {error}; annotate a `Literal`")
        if isinstance(node.op, Live | Draw | DrawLike):
            return GraphError(
                f"a random draw has no ONNX form{site}; draw outside, and pass the numbers as an "
                "argument"
            )
        name = name if str(error) == name else f"{name} needs {error}, which"
        return GraphError(f"{name} has no ONNX form{site}; do that outside the exported function")

    def call(self, graph: Subgraph, inputs: Sequence[Value]) -> list[Node]:
        """The outputs of a graph that an op holds."""
        known = dict(zip(graph.inputs, map(self.lift, inputs), strict=True))
        return self.copy([*graph.outputs, *graph.effects], known)[: len(graph.outputs)]

    def lift(self, value: Value) -> Node:
        if not isinstance(value, Concrete):
            return super().lift(value)
        array = value.device.to_host(value.array)
        key = value.spec, array.tobytes() if array.size <= _SMALL else value
        constants = self._known.maps[-1]
        if key not in constants:
            constants[key] = super().lift(Concrete(value.spec, array, CPU))
        return constants[key]

    def add(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Node:
        key = op, spec.dtype, inputs
        if key not in self._known:
            self._known[key] = node = self.lift(self._written(op, spec, inputs))
            if node not in inputs:
                self.origins[node] = op, inputs
        return self._known[key]

    def _written(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value:
        for rewrite in _REWRITES:
            if (simpler := rewrite(op, spec, inputs)) is not None:
                return simpler
        if isinstance(op, Operator | Pack | Result):
            self.body.nodes.append(Node(self, op, inputs, spec, CPU))
            return self.body.nodes[-1]
        if op.pure and (folded := simplify.fold_constants(op, spec, inputs)) is not None:
            return folded
        form = next((self._forms[cls] for cls in type(op).__mro__ if cls in self._forms), None)
        if form is not None and (found := form(self, op, Value(spec, CPU), *inputs)) is not None:
            return found
        if isinstance(op, Composite):
            return op.expand(*inputs)
        raise Unsupported(op.name)

    def emit(
        self, kind: str, out: Value, *inputs: Value | None, label: str = "", **attributes: Any
    ) -> Node:
        """An operator whose result is like `out`."""
        first, spec = int(kind == "Where"), out.spec
        if (data := inputs[first]) and (wide := _LACKS.get((kind, data.dtype))):
            rest = (x.astype(wide) if x and x.dtype == data.dtype else x for x in inputs[first:])
            keeps = out.dtype == data.dtype and not kind.startswith(("Less", "Greater"))
            like = shaped(out.shape, wide) if keeps else out
            found = self.emit(kind, like, *inputs[:first], *rest, **attributes)
            return self.lift(found.astype(out.dtype))
        nodes = (self.source(ABSENT, spec, CPU) if x is None else self.lift(x) for x in inputs)
        return self.add(Operator(kind, tuple(attributes.items()), label), spec, tuple(nodes))

    def emit_all(
        self, kind: str, outs: Sequence[Value], *inputs: Value | None, **attributes: Any
    ) -> list[Node]:
        """An operator with several results."""
        results = self.emit(kind, shaped([x.spec for x in outs], TUPLE), *inputs, **attributes)
        return [self.lift(Result(at)(results)) for at in range(len(outs))]

    def integers(self, numbers: Sequence[int]) -> Node:
        """A vector of sizes or axes, which may be dynamic."""
        numbers = [+number for number in numbers]
        if not any(isinstance(number, Size) for number in numbers):
            return self.lift(from_host(np.array(numbers, np.int64)))
        pieces = [self.formula(terms_of(number)) for number in numbers]
        return (
            self.emit("Concat", shaped([len(pieces)]), *pieces, axis=0) if pieces[1:] else pieces[0]
        )

    def integer(self, number: int) -> Value:
        """The same, of rank 0."""
        if not isinstance(number := +number, Size):
            return scalar(number, "i64", CPU)
        return self.emit("Squeeze", shaped([]), self.integers([number]))

    def formula(self, terms: Terms) -> Node:
        """A vector of one size."""
        if (number := algebra.as_constant(terms)) is not None:
            return self.integers([number])
        products = (
            reduce(operator.mul, map(self._variable, numbers), self.integers([count]))
            if count != 1 or not numbers
            else reduce(operator.mul, map(self._variable, numbers))
            for numbers, count in terms
        )
        return self.lift(reduce(operator.add, products))

    def _variable(self, number: int) -> Node:
        one = shaped([1])
        if number in self.axes.clamps:
            return self.emit("Max", one, self.formula(self.axes.clamps[number]), self.integers([0]))
        if number in self.axes.quotients:
            numerator, divisor = map(self.formula, self.axes.quotients[number])
            if self.axes.lowest(self.axes.quotients[number][0]) < 0:  # `Div` rounds towards zero.
                numerator = self.lift(numerator - self.emit("Mod", one, numerator, divisor))
            return self.emit("Div", one, numerator, divisor)
        source, axis = self.sources[number]
        if axis is None:
            return self.lift(source.reshape(1))
        return self.emit("Shape", one, source, start=axis, end=axis + 1)


def terms_of(number: Any) -> Terms:
    return number.terms if isinstance(number, Size) else algebra.constant(number)


def shaped(shape: Sequence[Any], dtype: str | None = "i64") -> Value:
    """A value without elements, to say what an operator gives."""
    return Value(Spec(tuple(shape), dtype), CPU)


def number_in(node: Node) -> Any:
    """The number, if the node is a constant of rank 0."""
    is_number = isinstance(node.op, Constant) and not node.shape
    return node.op.value.array.item() if is_number else None  # type: ignore[union-attr]
