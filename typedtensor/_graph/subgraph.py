"""A graph with inputs and outputs of its own, which an op can hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Final

from .._devices.device import Device
from .._ops.base import Op, Value
from .._shapes.dims import UNKNOWN
from .._shapes.spec import Spec
from .._shapes.varying import now, sizes_in
from .derivatives import SizedScope
from .node import Constant, Node, Placeholder, Scope, ancestors

_DEPTHS: Final = count(1)


class Enclosed(Scope):
    """The scope of a subgraph. A node from outside that it uses becomes one of its inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.depth = next(_DEPTHS)
        self.closure: dict[Node, Node] = {}
        """The input that stands for each node from outside."""

    def input(self, spec: Spec, device: Device) -> Node:
        return self.source(Placeholder("an input"), spec, device)

    def lift(self, value: Value) -> Node:
        if not isinstance(value, Node) or value.scope.refusal:
            return super().lift(value)
        if 0 <= value.scope.depth < self.depth and value not in self.closure:
            self.closure[value] = self.input(value.spec, value.device)
        return self.closure.get(value) or super().lift(value)


class _SizedEnclosed(Enclosed, SizedScope):
    """Its graph can be differentiated and batched op by op."""


class Subgraph:
    """`effects` are nodes that run although no output may need them, such as checks and draws.

    The last inputs stand for the nodes of `closure`, which whoever runs the graph passes for them.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        effects: Sequence[Node] = (),
        closure: Sequence[Node] = (),
    ) -> None:
        self.inputs, self.outputs, self.effects, self.closure = inputs, outputs, effects, closure

    @classmethod
    def traced(
        cls,
        function: Callable[..., Sequence[Value]],
        likes: Iterable[Value],
        outputs: int | None = None,
    ) -> Subgraph:
        """What `function` does to values like these, whose sizes must be known.

        Its results after the first `outputs` are effects. Transparent composites are expanded.
        """
        scope = _SizedEnclosed()
        inputs = [scope.input(x.spec, x.device) for x in likes]
        results = list(map(scope.lift, function(*inputs)))
        effects = [] if outputs is None else results[outputs:]
        return cls(
            [*inputs, *scope.closure.values()], results[:outputs], effects, list(scope.closure)
        )

    @cached_property
    def order(self) -> list[Node]:
        """All its nodes but the inputs, each after those that it is computed from."""
        inputs = set(self.inputs)
        return [node for node in ancestors([*self.outputs, *self.effects]) if node not in inputs]

    @cached_property
    def pure(self) -> bool:
        return all(node.op.pure for node in self.order if isinstance(node.op, Op))

    def __call__(self, *inputs: Value) -> list[Value]:
        """The outputs and then the effects, for values of any kind."""
        results = [*self.outputs, *self.effects]
        values = self.replay(dict(zip(self.inputs, inputs, strict=True)), results)
        return [values[node] for node in results]

    def replay(self, known: Mapping[Node, Value], wanted: Iterable[Node]) -> dict[Node, Value]:
        """The values of the `wanted` nodes, given the inputs' and perhaps some others'.

        Only what they need is computed, and the rest of that is dropped after its last use.
        """
        values, kept = dict(known), set(wanted)
        steps: list[Node] = []
        last_use: dict[Node, Node] = {}
        for node in reversed(self.order):
            if node not in values and (node in kept or node in last_use):
                steps.append(node)
                for source in node.inputs:
                    last_use.setdefault(source, node)
        staged = staging(values.values())
        for node in reversed(steps):
            if isinstance(node.op, Op):
                values[node] = node.op(*(values[source] for source in node.inputs))
            else:
                assert isinstance(node.op, Constant)
                values[node] = staged(node.op.value)
            for source in node.inputs:
                if last_use[source] is node and source not in kept:
                    values.pop(source, None)
        return values

    def sized(self, likes: Iterable[Value]) -> Subgraph:
        """A copy for inputs like these, in which every op has a derivative of its own."""
        return Subgraph.traced(self, likes, len(self.outputs))

    @cached_property
    def _varies(self) -> bool:
        return bool(sizes_in([(node.op, node.spec) for node in (*self.inputs, *self.order)]))

    def current(self) -> Subgraph:
        """With the number that each size has in the current call of a plan."""
        if not self._varies:
            return self
        scope = Scope()
        copies: dict[Node, Node] = {}
        for node in (*self.inputs, *self.order):
            sources = tuple(copies[x] for x in node.inputs)
            copies[node] = Node(scope, now(node.op), sources, now(node.spec), node.device)
        groups = self.inputs, self.outputs, self.effects
        inputs, outputs, effects = ([copies[x] for x in nodes] for nodes in groups)
        return Subgraph(inputs, outputs, effects)

    def output_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        """They differ from the outputs' own only where a lazy graph did not know a size."""
        graph = self
        unsized = any(UNKNOWN in x.spec.shape for x in self.inputs)
        if unsized and not any(UNKNOWN in spec.shape for spec in specs):
            graph = self.sized(map(Value, specs, [x.device for x in self.inputs]))
        return [node.spec for node in graph.outputs]

    def __repr__(self) -> str:
        return f"<{len(self.order)} nodes>"


def staging(values: Iterable[Value]) -> Callable[[Value], Value]:
    """What makes a constant a node, if any of the values is one, so that no op on it runs early."""

    scopes = [x.scope for x in (value.plain for value in values) if isinstance(x, Node)]
    return max(scopes, key=lambda scope: scope.depth).lift if scopes else lambda value: value


def row_like(x: Value) -> Value:
    """A hollow value like one slice of `x`'s first axis."""
    return Value(row_spec(x.spec), x.device)


def row_spec(spec: Spec) -> Spec:
    return Spec(spec.shape[1:], spec.dtype)


def stacked_spec(spec: Spec, size: int) -> Spec:
    return Spec((size, *spec.shape), spec.dtype)
