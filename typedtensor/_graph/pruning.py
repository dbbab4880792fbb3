"""Removing the results of loops that nothing uses, with the work and the inputs behind them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .._ops.base import Op
from .._ops.tuples import Result
from .loops import Loop
from .node import Node, Scope, ancestors
from .subgraph import Subgraph


class _Trimmed(NamedTuple):
    """A smaller loop, and the positions that its inputs and results had."""

    op: Loop
    inputs: list[int]
    results: list[int]


def pruned(roots: Sequence[Node]) -> Sequence[Node]:
    """Equal nodes with the same sources. They are for running: no derivative can be taken."""
    order = ancestors(roots)
    if not any(isinstance(node.op, Loop) for node in order):
        return roots
    live = set(roots)
    used: dict[Node, set[int]] = defaultdict(set)
    loops: dict[Node, _Trimmed] = {}
    for node in reversed(order):
        if node in live and isinstance(node.op, Loop):
            loops[node] = _trimmed(node.op, used[node])
            live.update(node.inputs[at] for at in loops[node].inputs)
        elif node in live:
            live.update(node.inputs)
            if isinstance(node.op, Result):
                used[node.inputs[0]].add(node.op.position)
    scope = Scope()
    copies: dict[Node, Node] = {}
    for node in filter(live.__contains__, order):
        op, inputs, spec = node.op, node.inputs, node.spec
        if node in loops:
            op, inputs = loops[node].op, tuple(inputs[at] for at in loops[node].inputs)
            spec = op.infer(*(x.spec for x in inputs))
        elif isinstance(op, Result) and inputs[0] in loops:
            op = Result(loops[inputs[0]].results.index(op.position))
        sources = tuple(copies[x] for x in inputs)
        copies[node] = Node(scope, op, sources, spec, node.device) if isinstance(op, Op) else node
    return [copies[node] for node in roots]


def pruned_graph(graph: Subgraph) -> Subgraph:
    roots, count = pruned([*graph.outputs, *graph.effects]), len(graph.outputs)
    return Subgraph(graph.inputs, roots[:count], roots[count:], graph.closure)


def _trimmed(loop: Loop, used: Collection[int]) -> _Trimmed:
    body, kept = loop.body, {*used, *((0, 1) if loop.conditional else ())}
    while True:
        results = sorted(kept)
        roots = pruned([*(body.outputs[at] for at in results), *body.effects])
        # An op needs an input, to say where it runs.
        needed = set(ancestors(roots)).intersection(body.inputs) or {body.inputs[0]}
        more = {at for at in range(loop.carries) if body.inputs[at] in needed} - kept
        if not more:
            break
        kept |= more
    carries = [at for at in results if at < loop.carries]
    rest = [at for at, x in enumerate(body.inputs) if at >= loop.carries and x in needed]
    sliced = sum(at < loop.carries + loop.sliced for at in rest)
    inputs, count = [*carries, *rest], len(results)
    smaller = Subgraph([body.inputs[at] for at in inputs], roots[:count], roots[count:])
    return _Trimmed(Loop(smaller, len(carries), sliced, *loop.schedule), inputs, results)
