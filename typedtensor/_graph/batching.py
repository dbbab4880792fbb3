"""The pass behind `vmap`: a graph for one sample, run on a batch whose samples lie along axis 0.

`batching_rules` says what each op becomes. A composite without a rule is expanded, and keeps its
own derivative. Any other op without one, such as a user's, runs in a loop over the samples.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

from .._ops.arithmetic import Where
from .._ops.base import Composite, Op, Value
from .._ops.gathering import Take
from .._ops.layout import moved
from .._ops.lazy import Draw, DrawLike
from .._ops.reductions import Position, Quantifier
from .._ops.tuples import (
    TUPLE,
    Cotangents,
    MultiComposite,
    Pack,
    Result,
    part_specs,
    tuple_spec,
    unpack,
)
from .._shapes import control as rules
from .._shapes.spec import Spec
from .batching_rules import Batch, rule_for
from .control import Holder
from .loops import Loop, repeat_while, scan, split
from .node import Constant, Node
from .pruning import pruned_graph
from .subgraph import Subgraph, row_like, row_spec, stacked_spec, staging

Results: TypeAlias = Batch | list[Batch]
"""A list stands for a tuple."""


class Vmap(Holder):
    """`body` for each sample. The first `mapped` inputs and all the results have a batch axis."""

    mapped: int

    def infer(self, *inputs: Spec) -> Spec:
        ours, shared = split(inputs, self.mapped)
        size: Any = rules.mapped(("an argument", x, 0) for x in ours)
        outputs = self.body.output_specs([*map(row_spec, ours), *shared])
        return tuple_spec(stacked_spec(y, size) for y in outputs)

    def expand(self, *inputs: Value) -> Value:
        size = inputs[0].shape[0]
        given = [Batch(x, at < self.mapped, size) for at, x in enumerate(inputs)]
        body = pruned_graph(self.body.sized(x.sample for x in given))
        results = _flat(batched(body, given, size))
        return Pack()(*(y.whole for y in results[: len(body.outputs)]))


def batched(graph: Subgraph, inputs: Sequence[Batch], size: int) -> list[Results]:
    """The outputs and then the effects of a sized graph."""
    inputs = [*inputs, *(Batch(x, False, size) for x in graph.closure)]
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    staged = staging(x.value for x in inputs)
    for node in graph.order:
        op, given = node.op, [values[x] for x in node.inputs]
        if isinstance(op, Constant):
            values[node] = Batch(staged(op.value), False, size)
        elif isinstance(op, Result):
            values[node] = given[0][op.position]
        else:
            assert isinstance(op, Op)
            values[node] = given if isinstance(op, Pack) else _applied(op, given, size)
    return [values[node] for node in (*graph.outputs, *graph.effects)]


def _applied(op: Op, inputs: Sequence[Batch], size: int) -> Results:
    if isinstance(op, Loop):
        return _loop(op, inputs, size)
    mapped = any(x.mapped for x in inputs) or isinstance(op, Draw | DrawLike)
    result = rule_for(op)(op, *inputs) if mapped else op(*(x.value for x in inputs))
    if result is None:
        results = Mapped(op, tuple(x.mapped for x in inputs), size).results(*_values(inputs))
        several = op.infer(*(x.sample.spec for x in inputs)).dtype == TUPLE
        result = Pack()(*results) if several else results[0]
    parts = [Batch(part, mapped, size) for part in unpack(result)]
    return parts if result.dtype == TUPLE else parts[0]


def _values(batches: Sequence[Batch]) -> list[Value]:
    return [x.value for x in batches]


def _flat(results: Sequence[Results]) -> list[Batch]:
    return [x for result in results for x in (result if isinstance(result, list) else [result])]


class Mapped(MultiComposite):
    """An op that has no batching rule, for each sample of the inputs that are `mapped`."""

    op: Op
    mapped: tuple[bool, ...]
    size: int
    widens = False
    reads_output = True
    replays = False

    def __post_init__(self) -> None:
        self.name, self.pure = self.op.name, self.op.pure

    def _batches(self, inputs: Sequence[Value]) -> list[Batch]:
        return [Batch(*pair, self.size) for pair in zip(inputs, self.mapped, strict=True)]

    def infer(self, *inputs: Spec) -> Spec:
        samples = [row_spec(x) if m else x for x, m in zip(inputs, self.mapped, strict=True)]
        return tuple_spec(stacked_spec(y, self.size) for y in part_specs(self.op.infer(*samples)))

    def expand(self, *inputs: Value) -> Value:
        op, given = self.op, self._batches(inputs)
        if isinstance(op, Composite):
            return Pack()(*(y.whole for y in _traced(lambda *xs: unpack(op.expand(*xs)), given)))
        order = sorted(range(len(given)), key=lambda at: not given[at].mapped)

        def step(*values: Value) -> list[Value]:
            return unpack(op(*(values[order.index(at)] for at in range(len(order)))))

        xs, shared = split([inputs[at] for at in order], sum(self.mapped))
        return Pack()(*scan(step, [], xs, shared, self.size))

    def vjp(
        self, wanted: Sequence[int], grad: Any, out: Any, inputs: Sequence[Value]
    ) -> Sequence[Value | None]:
        seeded = [at for at, seed in enumerate(grad) if seed is not None]
        found: list[int] = []

        def gradients(*values: Value) -> list[Value]:
            xs, ys, seeds = split(values, len(inputs), len(out))
            y, seed = ys[0], seeds[0]
            if self.op.infer(*(x.spec for x in xs)).dtype == TUPLE:
                y = Pack()(*ys)
                seed = Cotangents(y.spec, y.device, dict(zip(seeded, seeds, strict=True)))
            shares = self.op.input_gradients(wanted, seed, y, xs)
            found.extend(at for at, x in zip(wanted, shares, strict=True) if x is not None)
            return [x for x in shares if x is not None]

        rest = [Batch(x, True, self.size) for x in (*out, *(grad[at] for at in seeded))]
        shares = _traced(gradients, [*self._batches(inputs), *rest])
        totals = {
            at: x.whole if self.mapped[at] else x.whole.sum((0,))
            for at, x in zip(found, shares, strict=True)
        }
        return list(map(totals.get, wanted))


def _traced(function: Callable[..., Sequence[Value]], inputs: Sequence[Batch]) -> list[Batch]:
    graph = pruned_graph(Subgraph.traced(function, [x.sample for x in inputs]))
    return _flat(batched(graph, inputs, inputs[0].size))


def _loop(loop: Loop, inputs: Sequence[Batch], size: int) -> list[Batch]:
    """A loop over batches. A carry has a batch axis if it would get one at some step."""
    flags, body = [x.mapped for x in inputs], loop.body
    while True:
        outputs = _mapped_outputs(body, flags)
        carried = [a or b for a, b in zip(flags[: loop.carries], outputs, strict=False)]
        if loop.conditional and carried[0]:
            return _uneven(loop, inputs, size)
        if carried == flags[: loop.carries]:
            break
        flags[: loop.carries] = carried
    outputs[: loop.carries] = carried

    def step(*values: Value) -> list[Value]:
        given = [Batch(*pair, size) for pair in zip(values, flags, strict=True)]
        results, effects = split(_flat(batched(body, given, size)), len(outputs))
        return [*map(_as, results, outputs), *_values(effects)]

    carry, xs, shared = loop.groups(list(map(_as, inputs, flags)))
    xs = [moved(x, 0, 1) if m else x for x, m in zip(xs, flags[loop.carries :], strict=False)]
    graph = Subgraph.traced(step, [*carry, *map(row_like, xs), *shared], len(outputs))
    results = Loop(graph, loop.carries, loop.sliced, *loop.schedule).apply(*carry, *xs, *shared)
    return [
        Batch(moved(y, 0, 1) if mapped and at >= loop.carries else y, mapped, size)
        for at, (y, mapped) in enumerate(zip(results, outputs, strict=True))
    ]


def _as(x: Batch, mapped: bool) -> Value:
    return x.whole if mapped else x.value


def _mapped_outputs(graph: Subgraph, flags: Sequence[bool]) -> list[bool]:
    """Which outputs may differ from sample to sample."""
    mapped = {x for x, flag in zip(graph.inputs, flags, strict=True) if flag}
    for node in graph.order:
        if isinstance(node.op, Op) and not (node.op.pure and mapped.isdisjoint(node.inputs)):
            mapped.add(node)
    return [y in mapped for y in graph.outputs]


def _uneven(loop: Loop, inputs: Sequence[Batch], size: int) -> list[Batch]:
    """A conditional loop that goes on while any sample does.

    A sample that has stopped keeps its carry, and meanwhile repeats the work of one that has not.
    So the body never sees values that it would not see in a loop over the samples.
    """
    body, (carry, _, shared) = loop.body, loop.groups(inputs)
    whole = [x.whole for x in carry]
    tables = _tables(body)
    if size == 0:
        stacks = [stacked_spec(y.spec, loop.length) for y in body.outputs[loop.carries :]]
        empty = [Value(stacked_spec(y, 0), whole[0].device).full_like(0) for y in stacks]
        return [Batch(y, True, 0) for y in (*whole, *empty)]

    def step(count: Value, *values: Value) -> list[Value]:
        active, flags = values[0], [*[True] * len(carry), *(x.mapped for x in shared)]
        first = Position(0, False, "argmax")(active.astype("i64"))
        given = [
            Batch(_chosen(active, x, Take()(x, first)) if m and node not in tables else x, m, size)
            for x, m, node in zip(values, flags, body.inputs, strict=True)
        ]
        new, ys, effects = split(
            _flat(batched(body, given, size)), len(carry), len(body.outputs) - len(carry)
        )
        kept = [_chosen(active, a.whole, b) for a, b in zip(new, values, strict=False)]
        return [_ANY(kept[0]), *kept, *(y.whole for y in ys), *_values(effects)]

    count = len(body.outputs)
    results = repeat_while(step, _ANY(whole[0]), whole, _values(shared), loop.length, count)
    last, stacks = split(results, loop.carries)
    return [Batch(y, True, size) for y in (*last, *(moved(y, 0, 1) for y in stacks))]


_ANY: Final = Quantifier(None, False, "any")


def _tables(body: Subgraph) -> set[Node]:
    """The inputs that the body only takes rows of, which cannot fail."""
    others = {x for node in body.order for x in node.inputs[isinstance(node.op, Take) :]}
    return set(body.inputs) - others - set(body.outputs)


def _chosen(mask: Value, a: Value, b: Value) -> Value:
    """For each sample, `a` or `b`."""
    return Where()(mask.reshape(*mask.shape, *[1] * (len(a.shape) - 1)), a, b)
