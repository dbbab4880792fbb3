"""Rewriting a graph into primitives, without repeated, constant or pointless work."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Final

from ..._graph.loops import Loop
from ..._graph.node import Constant, Node, Placeholder, Scope, ancestors
from ..._graph.subgraph import Subgraph
from ..._ops import arithmetic, layout
from ..._ops.base import Composite, Concrete, Op, Value
from ..._ops.gathering import InRange
from ..._ops.maxima import MaxUnpool
from ..._ops.tuples import TUPLE, Pack, Result
from ..._shapes.spec import Spec
from ..._shapes.varying import identical, sizes_in, span
from .lookups import multiply_tables
from .loops import simplified_loop
from .whole import kept_whole

_FOLD_LIMIT: Final = 1 << 16
"""A folded constant may be larger than its inputs only up to this many elements."""


class Simplifier(Scope):
    """A scope in which adding a node may give an existing or a simpler one."""

    def __init__(self) -> None:
        super().__init__()
        self.checks: list[Node] = []
        self._known: dict[Hashable, Node] = {}

    def copy(self, nodes: Sequence[Node]) -> dict[Node, Node]:
        """The counterpart here of each node and of each of its ancestors."""
        copies: dict[Node, Node] = {}
        for node in ancestors(nodes):
            if isinstance(node.op, Op):
                copies[node] = self.add(node.op, node.spec, tuple(copies[x] for x in node.inputs))
            elif isinstance(node.op, Constant):
                copies[node] = self.lift(node.op.value)
            else:
                copies[node] = self.source(Placeholder("an input"), node.spec, node.device)
        return copies

    def lift(self, value: Value) -> Node:
        if not isinstance(value, Concrete):
            return super().lift(value)
        small = value.array.size <= _FOLD_LIMIT
        elements = value.device.to_host(value.array).tobytes() if small else value
        key = value.spec, value.device, elements
        if key not in self._known:
            self._known[key] = super().lift(value)
        return self._known[key]

    def add(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Node:
        key = op, inputs
        if isinstance(op, Loop):
            return self.lift(simplified_loop(op, _simplified(op.body), inputs, self._as_it_is))
        if isinstance(op, Composite) and not op.pure:
            return self.lift(op.expand(*inputs))
        if not op.pure:
            return self._as_it_is(op, spec, inputs)
        if key not in self._known:
            self._known[key] = self.lift(self._rewritten(op, spec, inputs))
        return self._known[key]

    def _rewritten(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value:
        for rewrite in _REWRITES:
            if (simpler := rewrite(op, spec, inputs)) is not None:
                return simpler
        return self._as_it_is(op, spec, inputs)

    def _as_it_is(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Node:
        node = super().add(op, spec, inputs)
        if op.must_run:
            self.checks.append(node)
        return node


def _simplified(graph: Subgraph) -> Subgraph:
    simplifier = Simplifier()
    copies = simplifier.copy([*graph.inputs, *graph.outputs, *graph.effects])
    inputs, outputs = ([copies[x] for x in nodes] for nodes in (graph.inputs, graph.outputs))
    return Subgraph(inputs, outputs, simplifier.checks)


def expand_composites(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    return op.expand(*inputs) if isinstance(op, Composite) and not kept_whole(op, inputs) else None


def unpack_tuples(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """(a, b)[0] = a"""
    if isinstance(op, Result) and isinstance(inputs[0].op, Pack):
        return inputs[0].inputs[op.position]
    return None


def drop_identities(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """A gradient's stop, or a reshape or a slice that changes nothing, is its input."""
    x = inputs[0]
    match op:
        case arithmetic.Identity():
            return x
        case arithmetic.Cast() | layout.Reshape() | layout.BroadcastTo() if identical(spec, x.spec):
            return x
        case layout.Slice(ranges) if ranges == tuple(map(span, x.shape)):
            return x
    return None


def fold_constants(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """An op on constants is a constant, unless that would take much more memory."""
    values = [x.op.value for x in inputs if isinstance(x.op, Constant)]
    if len(values) < len(inputs) or isinstance(op, layout.BroadcastTo) or spec.dtype == TUPLE:
        return None
    if sizes_in([op, spec]):
        return None
    count = math.prod(Value(spec, inputs[0].device).shape)
    return op(*values) if count <= max(_FOLD_LIMIT, *(x.array.size for x in values)) else None


def drop_units(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """x * 1 = 1 * x = x / 1 = x. (x + 0 is not x when x is -0, nor x * 0 zero when x is NaN.)"""
    if isinstance(op, arithmetic.Multiply | arithmetic.Divide) and _is_number(inputs[1], 1):
        return inputs[0]
    if isinstance(op, arithmetic.Multiply) and _is_number(inputs[0], 1):
        return inputs[1]
    return None


def join_reshapes(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """Two reshapes are one."""
    if isinstance(op, layout.Reshape) and isinstance(inputs[0].op, layout.Reshape):
        return inputs[0].inputs[0].reshape(*Value(spec, inputs[0].device).shape)
    return None


def check_before_broadcasting(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """A repeated index is checked once. It then stays repeated, so it moves whole rows."""
    index = inputs[0]
    if (
        isinstance(op, InRange)
        and isinstance(index.op, layout.BroadcastTo)
        and 0 not in index.shape
    ):
        return op(*index.inputs).broadcast_to(*index.shape)
    return None


def mask_before_unpooling(op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Value | None:
    """Unpooling reaches only the maxima, so a test of x there is the same test of the peaks."""
    if not isinstance(op, arithmetic.Mask):
        return None
    spread, mask = inputs
    if isinstance(spread.op, MaxUnpool) and isinstance(mask.op, arithmetic.Compare):
        (y, x, peaks), (tested, bound) = spread.inputs, mask.inputs
        if tested is x and not bound.shape:
            return spread.op(y.where(mask.op(peaks, bound)), x, peaks)
    return None


def _is_number(node: Node, number: float) -> bool:
    if not isinstance(node.op, Constant) or node.shape:
        return False
    return bool(node.device.to_host(node.op.value.array) == number)


_REWRITES: Final[Sequence[Callable[[Op, Spec, tuple[Node, ...]], Value | None]]] = (
    expand_composites,
    unpack_tuples,
    drop_identities,
    fold_constants,
    drop_units,
    join_reshapes,
    check_before_broadcasting,
    mask_before_unpooling,
    multiply_tables,
)
