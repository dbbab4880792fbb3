"""Gradients in a lazy graph.

A derivative needs every size, and a placeholder's may not be known until it is fed. So a gradient
is first a node that only says what it is the gradient of. `specialise` then copies the graph with
the sizes of the feeds, and writes such nodes out in ordinary ops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._ops.arithmetic import Identity
from .._ops.base import Composite, Op, Value
from .._ops.lazy import DrawLike, FillLike
from .._ops.tuples import DIFFERENTIABLE, Pack, Result
from .._shapes.dims import UNKNOWN
from .._shapes.elementwise import need_same
from .._shapes.spec import Spec
from .evaluate import unfed
from .node import Live, Node, Placeholder, Scope, ancestors


class Backward(Op):
    """One backward pass. Its inputs are `outputs` nodes, a gradient for each, and the targets."""

    outputs: int


class Gradient(Op):
    """What a `Backward`, the only input, finds for one of its targets."""

    target: int


def gradients(ys: Sequence[Node], seeds: Sequence[Node], xs: Sequence[Node]) -> list[Node]:
    """For each x, the gradient of the sum of `y * seed` over all elements of all the ys."""
    _need_seeds(ys, seeds)
    scope, spec = ys[0].scope, Spec((), ys[0].dtype)
    backward = Node(scope, Backward(len(ys)), (*ys, *seeds, *xs), spec, ys[0].device)
    return [Node(scope, Gradient(i), (backward,), x.spec, x.device) for i, x in enumerate(xs)]


def _need_seeds(ys: Sequence[Node], seeds: Sequence[Node]) -> None:
    for y, seed in zip(ys, seeds, strict=True):
        need_same("grad", "an output gradient", seed.spec.shape, y.spec.shape)


def forward_inputs(node: Node) -> Sequence[Node]:
    """The inputs that the node's value is computed from."""
    positions = node.op.forward_inputs(len(node.inputs)) if isinstance(node.op, Op) else ()
    return [node.inputs[at] for at in positions]


def backprop_inputs(node: Node) -> Sequence[Node]:
    """The inputs that the node hands its gradient to."""
    positions = node.op.backprop_inputs(len(node.inputs)) if isinstance(node.op, Op) else ()
    return [node.inputs[at] for at in positions]


def producer(node: Node) -> Node:
    """The node of the op that computed this one, which for one of several results is its input."""
    return node.inputs[0] if isinstance(node.op, Result) else node


def differentiable_ancestors(outputs: Iterable[Node]) -> set[Node]:
    """The nodes that a gradient of the outputs can reach."""
    seen = set(outputs)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if not isinstance(node.op, FillLike | DrawLike):
            found = {x for x in backprop_inputs(node) if x.dtype in DIFFERENTIABLE} - seen
            seen |= found
            pending += found
    return seen


class SizedScope(Scope):
    """Its nodes' sizes are all known, so ops without a derivative are written out in others."""

    def add(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Node:
        if op.transparent or isinstance(op, FillLike):
            assert isinstance(op, Composite)
            return self.lift(op.expand(*inputs))
        if isinstance(op, Result) and isinstance(inputs[0].op, Pack):
            return inputs[0].inputs[op.position]
        return super().add(op, spec, inputs)

    def capture(self, cell: Any) -> Node:
        """A user's derivative may mention tensors from outside, and this graph is run again."""
        if isinstance(cell.value, Node):
            return self.lift(cell.value)
        return self.source(Live(cell.read), cell.value.spec, cell.value.device)


def specialise(
    outputs: Sequence[Node], specs: Mapping[Node, Spec]
) -> tuple[list[Node], dict[Node, Node]]:
    """The outputs without gradient nodes, for feeds of these specs; and each placeholder's copy."""
    scope = SizedScope()
    copies: dict[Node, Node] = {}
    passes: dict[Node, list[Node]] = {}
    placeholders: dict[Node, Node] = {}
    taken: set[Node] = set()
    for node in ancestors(outputs):
        match node.op:
            case Backward(outputs=count):
                inputs = [copies[x] for x in node.inputs]
                passes[node] = _backward(
                    inputs[:count], inputs[count : 2 * count], inputs[2 * count :]
                )
                continue
            case Gradient(target=target):
                # The pass may have used this total again, on its way to another target.
                copy = scope.lift(Identity()(passes[node.inputs[0]][target]))
            case Op() as op:
                copy = scope.lift(op(*(copies[x] for x in node.inputs)))
            case Placeholder() as kind:
                spec = specs.get(node, node.spec)
                if UNKNOWN in spec.shape:
                    raise unfed(node)
                copy = placeholders[node] = scope.source(kind, spec, node.device)
            case kind:
                copy = scope.source(kind, node.spec, node.device)
        # Nodes that differ must stay apart, or a gradient at one would take in the other's.
        copies[node] = scope.lift(Identity()(copy)) if copy in taken else copy
        taken.add(copies[node])
    results = [copies[node] for node in outputs]
    for node in ancestors(results):
        _blank_unread_inputs(node)
    return results, placeholders


def needs_specialising(outputs: Sequence[Node]) -> bool:
    return any(isinstance(node.op, Backward) or _unread(node) for node in ancestors(outputs))


def _unread(node: Node) -> Sequence[int]:
    if not isinstance(node.op, Op):
        return ()
    count = len(node.inputs)
    return sorted(set(range(count)).difference(node.op.forward_inputs(count)))


def _blank_unread_inputs(node: Node) -> None:
    """An input that is there only to receive a gradient need not be computed."""
    for at in _unread(node):
        blank = node.scope.lift(node.inputs[at].full_like(0))
        blank.serial = -1  # It must come before `node`.
        node.inputs = (*node.inputs[:at], blank, *node.inputs[at + 1 :])


def _backward(ys: list[Node], seeds: list[Node], xs: list[Node]) -> list[Node]:
    _need_seeds(ys, seeds)
    found = backpropagate(ys, seeds, xs)
    return [x.scope.lift(found[x] if x in found else x.full_like(0)) for x in xs]


def with_history(order: Iterable[Node], xs: Iterable[Node]) -> set[Node]:
    """The `xs`, and the nodes through which a gradient can reach them."""
    reaching = set(xs)
    for node in order:
        if node.dtype in DIFFERENTIABLE and not reaching.isdisjoint(backprop_inputs(node)):
            reaching.add(node)
    return reaching


def backpropagate(
    ys: Sequence[Node],
    seeds: Sequence[Value],
    xs: Iterable[Node],
    value_of: Callable[[Node], Value] = lambda node: node,
) -> dict[Node, Value]:
    """The gradient of each x that has one, in a graph of a `SizedScope`.

    The derivatives read `value_of(node)` where they need a value of the forward pass.
    """
    order, targets = ancestors(ys), set(xs)
    reaching = with_history(order, targets)
    totals: dict[Node, Value] = {}

    def add(node: Node, share: Value | None) -> None:
        if share is not None:
            totals[node] = totals[node] + share if node in totals else share

    for y, seed in zip(ys, seeds, strict=True):
        add(y, seed)
    for node in reversed(order):
        grad = totals.get(node) if node in targets else totals.pop(node, None)
        if grad is None or not isinstance(node.op, Op):
            continue
        if wanted := [which for which, x in enumerate(node.inputs) if x in reaching]:
            inputs = list(map(value_of, node.inputs))
            shares = node.op.input_gradients(wanted, grad, value_of(node), inputs)
            for which, share in zip(wanted, shares, strict=True):
                add(node.inputs[which], share)
    return totals
