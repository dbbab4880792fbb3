"""Taking out of a loop what need not be done at every step, and lowering it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

from ..._devices.device import CPU
from ..._graph.loops import Loop
from ..._graph.node import Constant, Node, Placeholder, Scope
from ..._graph.subgraph import Subgraph
from ..._ops.arithmetic import Cast
from ..._ops.base import Op, Value
from ..._ops.layout import BroadcastTo, Movement, Permute
from ..._ops.products import MatMul
from ..._ops.tuples import TUPLE, Pack, Result
from ..._shapes.dtypes import HALVES
from ..._shapes.spec import Spec
from ..._shapes.varying import identical
from ..ir.expressions import Term
from ..ir.loops import Repeat, Window
from ..ir.views import Sizes, View
from .builder import Builder

Add: TypeAlias = Callable[[Op, Spec, tuple[Node, ...]], Node]


def simplified_loop(loop: Loop, body: Subgraph, inputs: Sequence[Node], add: Add) -> Value:
    """The results of `loop`, whose simplified body is `body`. `add` makes a node as it is."""
    count, (_, xs, shared) = loop.carries, loop.groups(inputs)
    _, rows, outside = loop.groups(body.inputs)
    hoisted = _invariant(loop, body)
    scope = inputs[0].scope
    anchor = {body.inputs[0]: inputs[0]}  # so that constants become nodes outside
    values = body.replay(anchor | dict(zip(outside, shared, strict=True)), hoisted)
    inputs = (*inputs, *(scope.lift(values[node]) for node in hoisted))

    # A stack of the rows of an input is that input, and a stack is made only once.
    whole = dict(zip(rows, xs, strict=True))
    ys = [y for y in dict.fromkeys(body.outputs[count:]) if y not in whole]
    smaller = _cut(body, [*body.inputs, *hoisted], [*body.outputs[:count], *ys])
    op = Loop(smaller, count, loop.sliced, *loop.schedule)
    node = add(op, op.infer(*(x.spec for x in inputs)), inputs)
    results = [Result(at)(node) for at in range(count + len(ys))]
    stacks = {**whole, **dict(zip(ys, results[count:], strict=True))}
    return Pack()(*results[:count], *(stacks[y] for y in body.outputs[count:]))


def _invariant(loop: Loop, body: Subgraph) -> list[Node]:
    """The nodes to compute before the loop: those that the steps read, and that no step changes.

    A weight is not transposed or widened there, since a product reads it as it lies. A loop that
    may take no step gives up only cheap work, and a branch none.
    """
    if loop.conditional and loop.length == 1:
        return []
    steady, found = set(loop.groups(body.inputs)[2]), set()
    for node in body.order:
        op = node.op
        if isinstance(op, Constant):
            steady.add(node)
        elif isinstance(op, Op) and op.pure and not op.must_run and steady.issuperset(node.inputs):
            cheap = isinstance(op, Movement | Cast) or not loop.conditional
            if cheap and node.dtype != TUPLE and not isinstance(op, BroadcastTo):
                steady.add(node)
                found.add(node)
    needed = set(body.outputs)
    for node in reversed(body.order):
        if node in found and node not in needed and _costs_a_product_nothing(node):
            steady.remove(node)
            found.remove(node)
        elif not isinstance(node.op, MatMul) or node in found:
            needed.update(node.inputs)
    read = {x for node in body.order if node not in steady for x in node.inputs}
    return [node for node in body.order if node in found and (node in read or node in body.outputs)]


def _costs_a_product_nothing(node: Node) -> bool:
    if isinstance(node.op, Cast):
        return node.device is CPU and node.inputs[0].dtype in HALVES and node.dtype == "f32"
    return isinstance(node.op, Permute)


def _cut(body: Subgraph, inputs: Sequence[Node], outputs: Sequence[Node]) -> Subgraph:
    """A copy of the part of `body` that leads from these nodes to those, and to its effects."""
    scope = Scope()
    sources = [scope.source(Placeholder("an input"), x.spec, x.device) for x in inputs]
    values = body.replay(dict(zip(inputs, sources, strict=True)), [*outputs, *body.effects])
    results = [[scope.lift(values[x]) for x in nodes] for nodes in (outputs, body.effects)]
    return Subgraph(sources, *results)


def on_one_device(loop: Loop, inputs: Sequence[Value]) -> bool:
    """Whether a plan can hold the body. One that copies between devices runs by its definition."""
    return all(node.device is inputs[0].device for node in loop.body.order)


def repeated(
    builder: Builder, loop: Loop, inputs: Sequence[Term], specs: Sequence[Spec]
) -> Sequence[Term]:
    """Adds a `Repeat`. Its body is still to be lowered."""
    results = [builder.allocate(cast(Sizes, x.shape), str(x.dtype)) for x in specs]
    first, xs, shared = loop.groups(inputs)
    for carry, start in zip(results, first, strict=False):
        builder.write(carry, start.expression)

    def window(term: Term, moves: bool) -> Window:
        dense = identical(term.place[1].strides, View.dense(term.shape).strides)
        buffer, view = (term if dense else builder.copy(term)).place
        return Window(buffer, view.offset, math.prod(term.shape[1:]) if moves else 0)

    groups = results[: loop.carries], xs, shared, results[loop.carries :]
    windows = [window(term, at % 2 == 1) for at, terms in enumerate(groups) for term in terms]
    builder.kernels.append(Repeat(loop, windows))
    return results
