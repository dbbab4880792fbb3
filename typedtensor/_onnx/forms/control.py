"""Loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph import control
from ..._graph.loops import Loop, split
from ..._graph.node import Node
from ..._graph.subgraph import Subgraph
from ..._ops.base import Value
from ..._ops.joining import positions
from ..._ops.tuples import Pack, unpack
from ..._shapes.spec import Spec
from ..graph import Body, Graph, shaped
from .layout import taken
from .table import form


@form(Loop)
def _loop(g: Graph, op: Loop, out: Value, *inputs: Node) -> Value:
    """ONNX's `Scan` cannot take zero steps, so a `Loop` gathers its own rows."""
    carry, xs, shared = op.groups(inputs)
    with g.inner() as body:
        step, go = g.input(Spec((), "i64")), g.input(Spec((), "bool_"))
        at = op.length - 1 - step if op.reverse else step
        state = [g.input(x.spec) for x in carry]
        results = g.call(op.body, [*state, *(taken(g, x, at, 0) for x in xs), *shared])
        body.outputs += [results[0] if op.conditional else go, *results]
    start = carry[0] if op.conditional else go.like(True)
    found = g.emit_all("Loop", unpack(out), g.integer(op.length), start, *carry, body=body)
    last, stacks = split(found, op.carries)
    return Pack()(*last, *(_stacked(g, op, stack, last) for stack in stacks))


def _stacked(g: Graph, op: Loop, stack: Node, last: Sequence[Node]) -> Value:
    """With a row for each step that might be taken, and its other sizes even if none was."""
    rows = last[1].reshape(1) if op.conditional else g.integers([op.length])
    sizes = g.emit("Concat", shaped([len(stack.shape)]), rows, g.integers(stack.shape[1:]), axis=0)
    stack = g.emit("Reshape", stack, stack, sizes, allowzero=1)
    if op.conditional:
        widths = shaped([2]), g.integers([0]), op.length - rows
        pads = g.emit("Concat", *widths, axis=0)
        return g.emit("Pad", stack, stack, pads, None, g.integers([0]))
    if op.reverse:
        return taken(g, stack, op.length - 1 - positions(op.length, stack), 0)
    return stack


@form(control.Scan)
def _scan(g: Graph, op: control.Scan, out: Value, *inputs: Node) -> Value:
    """Its expansion would keep what a derivative needs."""
    length = inputs[op.carries].shape[0] if op.sliced else op.length
    assert length is not None
    return _loop(g, Loop(op.body, op.carries, op.sliced, length), out, *inputs)


@form(control.Cond)
def _cond(g: Graph, op: control.Cond, out: Value, mask: Node, *inputs: Node) -> Value:
    def branch(graph: Subgraph) -> Body:
        with g.inner() as body:
            body.outputs += g.call(graph, inputs)
        return body

    branches = {"then_branch": branch(op.body), "else_branch": branch(op.otherwise)}
    return Pack()(*g.emit_all("If", unpack(out), mask, **branches))
