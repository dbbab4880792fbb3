"""The one op that repeats a graph, and its derivative, which is another such loop.

A loop that may be differentiated also stacks what its body computes, as further results. Its
derivative reads those, and `pruning` removes the ones that nothing has read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final, TypeVar

from .._devices.dtypes import TO_NUMPY
from .._ops import arithmetic as ops
from .._ops.base import Concrete, Op, Value, scalar, widened
from .._ops.gathering import Take
from .._ops.layout import Movement, Permute
from .._ops.noise import Noise
from .._ops.products import MatMul, rows
from .._ops.tuples import DIFFERENTIABLE, TUPLE, MultiOp, Pack, Result, tuple_spec, unpack
from .._shapes.dtypes import HALVES
from .._shapes.spec import Spec
from .._shapes.varying import now, typical
from .derivatives import backprop_inputs, backpropagate, differentiable_ancestors
from .node import Node
from .subgraph import Subgraph, row_like, stacked_spec

T = TypeVar("T")

_RECOMPUTED: Final = (
    *(Movement, Noise, Result, ops.Identity, ops.Cast, ops.Where, ops.Mask, ops.Negate),
    *(ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Compare, ops.Logical, ops.Invert),
)
"""Ops that cost less to do again in the backward loop than their results cost to keep."""


class Loop(MultiOp):
    """Runs `body` `length` times. Its inputs are the carries, the tensors that each step takes a
    row of, and those that all steps share. Its results are the last carries, and then the body's
    other outputs with a row for each step.

    A `conditional` loop takes no rows. Its first carry says whether to go on and its second counts
    the steps from zero. The rows of the steps that it did not take may hold anything.
    """

    body: Subgraph
    carries: int
    sliced: int
    length: int
    reverse: bool = False
    conditional: bool = False
    widens = False
    reads_output = True
    replays = False

    def __post_init__(self) -> None:
        self.pure, self.must_run = self.body.pure, bool(self.body.effects)

    def groups(self, inputs: Sequence[T]) -> list[Sequence[T]]:
        """The carries, the sliced and the shared among these inputs."""
        return split(inputs, self.carries, self.sliced)

    def infer(self, *inputs: Spec) -> Spec:
        stacks = [stacked_spec(y.spec, self.length) for y in self.body.outputs[self.carries :]]
        return tuple_spec([*inputs[: self.carries], *stacks])

    def compute(self, spec: Spec, inputs: Sequence[Any]) -> Concrete:
        (carry, xs, shared), device = self.groups(inputs), inputs[0].device
        body = self.body.current()
        ys = body.outputs[self.carries :]
        stacks = [
            device.run(device.xp.zeros, (self.length, *y.shape), TO_NUMPY[y.dtype]) for y in ys
        ]
        specs = [x.spec for x in self.groups(body.inputs)[1]]
        for at in range(self.length)[:: -1 if self.reverse else 1]:
            if self.conditional and not device.to_host(carry[0].array):
                break
            row = [Concrete(s, x.array[at, ...], device) for s, x in zip(specs, xs, strict=True)]
            results: Any = body(*carry, *row, *shared)
            carry = results[: self.carries]
            for stack, y in zip(stacks, results[self.carries :], strict=False):
                device.run(stack.__setitem__, (at, ...), y.array)
        return Concrete(now(spec), (*(x.array for x in carry), *stacks), device)

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        found = _Backward(self, wanted, grad).run(out, inputs)
        return [found.get(which) for which in wanted]

    def apply(self, *inputs: Value) -> list[Value]:
        """The results, of a loop that also keeps what a derivative needs, if one may be asked."""
        inputs, op = (*inputs, *self.body.closure), self
        if not all(isinstance(x, Concrete) for x in inputs):
            op = Loop(_saving(self), self.carries, self.sliced, *self.schedule)
        results = op(*inputs)
        return [Result(at)(results) for at in range(len(self.body.outputs))]

    @property
    def schedule(self) -> tuple[int, bool, bool]:
        return self.length, self.reverse, self.conditional


def split(items: Sequence[T], *counts: int) -> list[Sequence[T]]:
    """Runs of so many items each, and then the rest."""
    runs = []
    for count in counts:
        runs.append(items[:count])
        items = items[count:]
    return [*runs, items]


def scan(
    step: Callable[..., Sequence[Value]],
    carry: Sequence[Value],
    xs: Sequence[Value],
    shared: Sequence[Value],
    length: int,
    reverse: bool = False,
    outputs: int | None = None,
) -> list[Value]:
    """`step(*carry, *rows, *shared)` gives the next carry, what to stack, and any effects."""
    body = Subgraph.traced(step, [*carry, *map(row_like, xs), *shared], outputs)
    return Loop(body, len(carry), len(xs), length, reverse).apply(*carry, *xs, *shared)


def repeat_while(
    step: Callable[..., Sequence[Value]],
    go: Value,
    carry: Sequence[Value],
    shared: Sequence[Value],
    limit: int,
    outputs: int | None = None,
) -> list[Value]:
    """`step(count, *carry, *shared)` gives whether to go on, and then as for `scan`.

    `count` is the number of steps taken, this one included. The results are as for `scan`.
    """

    def counted(go: Value, count: Value, *rest: Value) -> Sequence[Value]:
        count = count + 1
        go, *results = step(count, *rest)
        return go, count, *results

    inputs = go, scalar(0, "i64", go.device), *carry, *shared
    body = Subgraph.traced(counted, inputs, None if outputs is None else outputs + 2)
    return Loop(body, len(carry) + 2, 0, limit, conditional=True).apply(*inputs)[2:]


def _saving(loop: Loop) -> Subgraph:
    """The body, with an output for each value that the backward loop will not compute again."""
    body, once = loop.body, loop.conditional and loop.length == 1
    varying = set(body.inputs if once else body.inputs[: loop.carries + loop.sliced])
    kept = list(body.inputs[: loop.carries])
    for node in body.order:
        if isinstance(node.op, Op) and not (node.op.pure and varying.isdisjoint(node.inputs)):
            varying.add(node)
            if not (node.op.pure and isinstance(node.op, _RECOMPUTED)):
                kept.append(node)
    stacked = set(body.outputs[loop.carries :])
    kept = [node for node in kept if node not in stacked]

    def step(*inputs: Value) -> list[Value]:
        results = [*body.outputs, *kept, *body.effects]
        values = body.replay(dict(zip(body.inputs, inputs, strict=True)), results)
        saved = [part for node in kept for part in unpack(values[node])]
        return [*map(values.__getitem__, body.outputs), *saved, *map(values.get, body.effects)]  # type: ignore[list-item]

    count = sum(len(node.spec.shape) if node.dtype == TUPLE else 1 for node in kept)
    return Subgraph.traced(step, body.inputs, len(body.outputs) + count)


class _Backward:
    """The loop that takes a loop's steps back. Its carries are the gradients of the carries, and
    the sums that are the gradients of the shared inputs."""

    def __init__(self, loop: Loop, wanted: Sequence[int], grads: Sequence[Value | None]) -> None:
        self.loop, body, carries = loop, loop.body, loop.carries
        self.grads = {at: grad for at, grad in enumerate(grads) if grad is not None}
        moved = _moved(loop, wanted)
        seeded = {at for at in self.grads if body.outputs[at] in moved}
        while True:
            reached = differentiable_ancestors(body.outputs[at] for at in seeded) & moved
            more = {at for at in range(carries) if body.inputs[at] in reached} - seeded
            if not more:
                break
            seeded |= more
        self.carried = sorted({*seeded, *set(wanted).intersection(self.grads)} & {*range(carries)})
        self.stacked = sorted(at for at in seeded if at >= carries)
        others = [at for at in wanted if at >= carries and body.inputs[at] in reached]
        self.sliced = [at for at in others if at < carries + loop.sliced]
        self.shared = [at for at in others if at >= carries + loop.sliced]
        self.targets = [x for x in body.inputs if x in reached]
        self.found: set[int] = set()
        self.products: list[int] = []
        """For each pair of stacked factors, the shared input whose gradient they add to."""

    def run(self, out: Sequence[Value], inputs: Sequence[Value]) -> dict[int, Value]:
        loop = self.loop
        if not self.carried and not self.stacked:
            return {}
        _, xs, shared = loop.groups(inputs)
        carry = [self.grads.get(at) or inputs[at].full_like(0) for at in self.carried]
        carry += [widened(inputs[at].like(0)).broadcast_to(*inputs[at].shape) for at in self.shared]
        stacks = [*xs, *out[loop.carries :], *(self.grads[at] for at in self.stacked)]
        if loop.conditional:

            def step(count: Value, *rest: Value) -> Sequence[Value]:
                now, tables, [total], others = split(rest, len(carry), len(stacks), 1)
                row = [Take()(table, total - count) for table in tables]
                return count < total, *self._step(*now, *row, *others)

            results = repeat_while(step, out[1] > 0, carry, [*stacks, out[1], *shared], loop.length)
        else:
            results = scan(self._step, carry, stacks, shared, loop.length, not loop.reverse)
        positions = [*self.carried, *self.shared, *self.sliced]
        found, factors = dict(zip(positions, results, strict=False)), results[len(positions) :]
        for at, a, b in zip(self.products, factors[::2], factors[1::2], strict=True):
            found[at] = found[at] + rows(a).mT @ rows(b)
        return {at: grad for at, grad in found.items() if at in self.found or at in self.carried}

    def _step(self, *given: Value) -> list[Value]:
        loop, body = self.loop, self.loop.body
        ys = body.outputs[loop.carries :]
        counts = len(self.carried), len(self.shared), loop.sliced, len(ys), len(self.stacked)
        carry, sums, row, saved, seeds, shared = split(given, *counts)
        known = _known(
            zip([*ys, *body.inputs[loop.carries :]], [*saved, *row, *shared], strict=True)
        )
        ends = [body.outputs[at] for at in (*self.carried, *self.stacked)]
        values = body.replay(known, [*body.order, *body.inputs])
        totals = backpropagate(ends, [*carry, *seeds], self.targets, values.__getitem__)
        self.found = {at for at, x in enumerate(body.inputs) if x in totals}

        def share(at: int) -> Value:
            return totals.get(body.inputs[at]) or values[body.inputs[at]].full_like(0)

        results, factors = list(map(share, self.carried)), []
        for at, total in zip(self.shared, sums, strict=True):
            for term in _terms(share(at)):
                if not loop.conditional and (pair := _thin_factors(term)):
                    self.products.append(at)
                    factors += pair
                else:
                    total = total + widened(term)
            results.append(total)
        return [*results, *map(share, self.sliced), *factors]


def _moved(loop: Loop, wanted: Sequence[int]) -> set[Node]:
    """The body's nodes that change, at some step, with the inputs at these positions."""
    body = loop.body
    moved = {body.inputs[at] for at in wanted}
    while True:
        for node in body.order:
            if node.dtype in DIFFERENTIABLE and not moved.isdisjoint(backprop_inputs(node)):
                moved.add(node)
        more = {body.inputs[at] for at in range(loop.carries) if body.outputs[at] in moved} - moved
        if not more:
            return moved
        moved |= more


def _known(pairs: Iterable[tuple[Node, Value]]) -> dict[Node, Value]:
    """These values, and those of the tuples whose parts are all among them."""
    known = dict(pairs)
    parts: dict[Node, dict[int, Value]] = defaultdict(dict)
    for node, value in known.items():
        if isinstance(node.op, Result):
            parts[node.inputs[0]][node.op.position] = value
    for node, found in parts.items():
        if len(found) == len(node.spec.shape):
            known[node] = Pack()(*(found[at] for at in range(len(found))))
    return known


def _terms(total: Value) -> Iterator[Value]:
    """The terms of a sum, each as it was before it was rounded to half precision."""
    pending = [total]
    while pending:
        x = pending.pop()
        op, inputs = (x.op, x.inputs) if isinstance(x, Node) else (None, ())
        adds = isinstance(op, ops.Add) and inputs[0].spec == inputs[1].spec
        narrows = isinstance(op, ops.Cast) and x.dtype in HALVES and inputs[0].dtype == "f32"
        if adds or narrows:
            pending += inputs
        else:
            yield x


def _thin_factors(term: Value) -> list[Value]:
    """`a` and `b`, if `term` is `a.mT @ b` and they are smaller than it.

    A weight's gradient is then one deep product after the loop, and not a thin one at each step.
    """
    if not isinstance(term, Node) or len(term.shape) != 2:
        return []
    if term.op == Permute((1, 0)):
        return _thin_factors(term.inputs[0])[::-1]
    if not isinstance(term.op, MatMul):
        return []
    (a, b), (height, width) = term.inputs, term.shape
    if typical(b.shape[0] * (height + width)) >= typical(height * width):
        return []
    return [a.inputs[0] if a.op == Permute((1, 0)) else a.mT, b]
