"""The op behind `recompute`, whose derivative runs its graph again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._devices.device import Array, Backend
from .._ops.base import Op, Value
from .._ops.tuples import Pack, tuple_spec
from .._shapes.spec import Spec
from .control import Holder
from .derivatives import backpropagate, with_history
from .node import Node


class Barrier(Op):
    """Its input. The compiler does not merge what is computed from it with equal earlier work."""

    token: object
    widens = False
    reads_inputs = False

    def infer(self, x: Spec) -> Spec:
        return x

    def forward(self, xp: Backend, x: Array) -> Array:
        return x

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad


class Recompute(Holder):
    """Its body is pure: what was drawn in it is among its inputs."""

    def infer(self, *inputs: Spec) -> Spec:
        return tuple_spec(self.body.output_specs(inputs))

    def expand(self, *inputs: Value) -> Value:
        return Pack()(*self.body(*inputs))

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        body, barrier = self.body.sized(inputs), Barrier(object())
        targets = [body.inputs[which] for which in wanted]
        values = body.replay(
            dict(zip(body.inputs, map(barrier, inputs), strict=True)), _read(body.order, targets)
        )
        ends = [y for y, seed in zip(body.outputs, grad, strict=True) if seed is not None]
        totals = backpropagate(
            ends,
            [seed for seed in grad if seed is not None],
            targets,
            lambda node: values.get(node) or Value(node.spec, node.device),
        )
        return list(map(totals.get, targets))


def _read(nodes: Sequence[Node], targets: Sequence[Node]) -> set[Node]:
    """The nodes that a tape would keep for the gradients of the targets."""
    found: set[Node] = set()
    taped = with_history(nodes, targets)
    for node in nodes:
        if node in taped and isinstance(node.op, Op):
            found.update(x for x in node.inputs if node.op.reads_inputs or x not in taped)
            if node.op.reads_output:
                found.add(node)
    return found
