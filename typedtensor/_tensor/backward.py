"""Walking a history in reverse."""

from __future__ import annotations

from typing import TypeAlias

from .._devices.device import CPU, quiet
from .._graph.node import Node
from .._ops.base import Concrete, Value
from .._ops.indexing import Select
from .._shapes.dims import UNKNOWN
from .._shapes.dtypes import HALVES
from .._shapes.errors import GraphError, TapeError
from .history import History, Leaf, Record, Step, track
from .recording import RECORDER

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


def _pull(totals: Totals, ours: set[History], record: Record, which: int, grad: Value) -> None:
    """Add to `totals` what `grad` gives to one input of a step.

    The totals named in `ours` are arrays that this pass made and has not yet handed on. A slice's
    gradient is added to them in place, or a loop over `x[:, t]` would take quadratic time.
    """
    op, inputs, out, parents, shortcut = record
    parent = parents[which]
    if type(op) is Select and type(grad) is Concrete and grad.device is CPU and parent is not None:
        if parent in ours and type(total := totals[parent]) is Concrete:
            return quiet().run(op.add_to, total.array, grad.array)
        if grad.dtype not in HALVES:
            ours.add(parent)
    share: Value | None
    if shortcut is not None and type(grad) is Concrete:
        share = Concrete(inputs[which].spec, quiet().run(shortcut, which, grad.array), grad.device)
    else:
        share = op.pull(which, grad, out, inputs)
    if share is not None and parent is not None:
        totals[parent] = totals[parent] + share if parent in totals else share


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
        totals = dict(self.totals)
        ours: set[History] = set()
        for edge in self.edges:
            _pull(totals, ours, *edge)
        for step, record in self.steps:
            if (grad := totals.pop(step, None)) is not None:
                for which, parent in enumerate(record.parents):
                    if parent is not None:
                        _pull(totals, ours, record, which, grad)
        self.edges, self.steps, self.totals = [], [], totals
        return totals


def backward(root: History, seed: Value, keep: bool) -> tuple[Totals, Deferred | None]:
    """The parameters' gradients, and the means to get the traced leaves' later."""
    steps, leaves = walk(root)
    later = Deferred([leaf for leaf in leaves if not leaf.is_parameter])
    wanted = later.wanted
    totals: Totals = {}
    ours: set[History] = set()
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
                    _pull(totals, ours, record, which, grad)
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
                    _pull(totals, set(), tracked, which, grad)
    return totals.get(target)
