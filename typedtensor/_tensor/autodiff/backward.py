"""Walking a history in reverse."""

from __future__ import annotations

from functools import cached_property
from typing import TypeAlias, cast

from ..._devices.device import CPU, quiet
from ..._errors import GraphError, TapeError
from ..._graph.node import Node
from ..._ops.arithmetic import Identity
from ..._ops.base import Concrete, Value
from ..._ops.indexing import Select
from ..._shapes.dims import UNKNOWN
from ..._shapes.dtypes import HALVES
from ..staging.recording import RECORDER
from .history import History, Leaf, Record, Step, track, untrack

Totals: TypeAlias = dict[History, Value]


def walk(root: History) -> tuple[list[tuple[Step, Record]], list[Leaf]]:
    """The steps behind `root`, earliest first, and the leaves that they start from."""
    recording = RECORDER.get() is not None
    steps, leaves = [], []
    seen, pending = {root}, [root]
    while pending:
        step = pending.pop()
        if isinstance(step, Leaf):
            leaves.append(step)
            continue
        record = step.record
        if record is None:
            raise TapeError(
                "an earlier `backward` has released this history; pass `keep=True` to that one, "
                "or `.detach()` what is carried over from one step to the next"
            )
        if recording or record.out.level:
            _need_recordable(record)
        steps.append((step, record))
        for parent in record.parents:
            if parent is not None and parent not in seen:
                seen.add(parent)
                pending.append(parent)
    steps.sort(key=lambda pair: pair[0].serial)
    return steps, leaves


def _need_recordable(record: Record) -> None:
    if not isinstance(record.out, Node) and RECORDER.get() is not None:
        raise GraphError(
            "this gradient would have to pass through ops that ran before the compiled function; "
            "move them inside it, or `.detach()` their result"
        )
    if any(UNKNOWN in value.spec.shape for value in record.inputs):
        raise GraphError("the tape needs every size; with `-1` axes use the graph's `grad`")


class _Sums(Totals):
    """The totals of a pass that is under way."""

    @cached_property
    def ours(self) -> set[History]:
        """Those whose arrays this pass has made and has not yet handed on."""
        return set()


def _pull(totals: Totals, record: Record, which: int, grad: Value) -> None:
    """Add to `totals` what `grad` gives to one input of a step."""
    op, inputs, out, parents, shortcut = record
    parent = parents[which]
    share: Value | None
    if shortcut is not None and type(grad) is Concrete:
        share = Concrete(inputs[which].spec, quiet().run(shortcut, which, grad.array), grad.device)
    elif type(op) is Select and _added_in_place(totals, parent, op, grad):
        return
    elif op.transparent:
        share = _through_expansion(record, which, grad)
    else:
        share = op.pull(which, grad, out, inputs)
    if share is not None and parent is not None:
        totals[parent] = totals[parent] + share if parent in totals else share


def _added_in_place(totals: Totals, parent: History | None, op: Select, grad: Value) -> bool:
    """Only the first slice's gradient is made whole, or a loop over `x[:, t]` is quadratic."""
    plain = type(grad) is Concrete and grad.device is CPU and grad.dtype not in HALVES
    if not plain or parent is None or not isinstance(totals, _Sums):
        return False
    if parent in totals.ours and type(total := totals[parent]) is Concrete:
        quiet().run(op.add_to, total.array, cast(Concrete, grad).array)
        return True
    totals.ours.add(parent)
    return False


def _through_expansion(record: Record, which: int, grad: Value) -> Value | None:
    """The derivative of a composite that ran by its shortcut, where that cannot give it."""
    values, parents = zip(*map(untrack, record.inputs), strict=True)
    parent = record.parents[which]
    assert parent is not None
    # A step of its own tells this input from another with the same history.
    value = values[which]
    start = Step(Record(Identity(), [value], value, [parents[which]]), parent.source)
    histories = [*parents[:which], start, *parents[which + 1 :]]
    _, end = untrack(record.op(*map(track, values, histories)))
    share = None if end is None else differentiate(end, grad, start)
    return share if share is None or parents[which] else untrack(share)[0]


class Deferred:
    """The part of a backward pass that only traced leaves need, run when one is first read."""

    def __init__(self, leaves: list[Leaf]) -> None:
        self.leaves = leaves
        self.edges: list[tuple[Record, int, Value]] = []
        self.steps: list[tuple[Step, Record]] = []  # latest first
        self.totals: Totals = {}

    @property
    def wanted(self) -> bool:
        """Whether anyone still holds a tensor to ask with."""
        return any(leaf.cell() is not None for leaf in self.leaves)

    def resolve(self) -> Totals:
        totals = _Sums(self.totals)
        for edge in self.edges:
            _pull(totals, *edge)
        for step, record in self.steps:
            if (grad := totals.pop(step, None)) is not None:
                for which, parent in enumerate(record.parents):
                    if parent is not None:
                        _pull(totals, record, which, grad)
        self.edges, self.steps, self.totals = [], [], totals
        return totals


def backward(root: History, seed: Value, keep: bool) -> tuple[Totals, Deferred | None]:
    """The parameters' gradients, and the means to get the traced leaves' later."""
    steps, leaves = walk(root)
    later = Deferred([leaf for leaf in leaves if not leaf.is_parameter])
    wanted = later.wanted
    totals = _Sums()
    (totals if root.source.is_parameter else later.totals)[root] = seed
    while steps:
        step, record = steps.pop()
        if not keep:
            step.record = None
        if not step.source.is_parameter:
            later.steps.append((step, record))
        elif (grad := totals.pop(step, None)) is not None:
            for which, parent in enumerate(record.parents):
                if parent is None:
                    continue
                if parent.source.is_parameter:
                    _pull(totals, record, which, grad)
                elif wanted:
                    later.edges.append((record, which, grad))
    return totals, later if wanted else None


def differentiate(root: History, seed: Value, target: History) -> Value | None:
    """The gradient at `target`, with a history of its own. `root`'s history is kept."""
    steps, _ = walk(root)
    reaching: set[History | None] = {target}
    for step, record in steps:
        if not reaching.isdisjoint(record.parents):
            reaching.add(step)
    totals: Totals = {root: seed}
    for step, record in reversed(steps):
        if step is not target and (grad := totals.pop(step, None)) is not None:
            inputs = list(map(track, record.inputs, record.parents))
            tracked = Record(record.op, inputs, track(record.out, step), record.parents)
            for which, parent in enumerate(record.parents):
                if parent in reaching:
                    _pull(totals, tracked, which, grad)
    return totals.get(target)
