"""Walking a history in reverse."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeAlias, cast

from ... import _native
from ..._devices.device import CPU, Array, quiet
from ..._errors import GraphError, TapeError
from ..._graph.node import Node
from ..._ops import recipes
from ..._ops.arithmetic import Identity
from ..._ops.base import Concrete, Op, Value
from ..._ops.indexing import Select
from ..._ops.monitoring import MONITORS
from ..._ops.tuples import Cotangents, MultiOp
from ..._ops.writing import WithIndex
from ..._shapes.dims import UNKNOWN
from ..._shapes.dtypes import HALVES
from ..staging.recording import RECORDER
from .history import History, Leaf, Record, Step, track, untrack

Totals: TypeAlias = dict[History, Value]


def walk(*roots: History, since: int = 0) -> tuple[list[tuple[Step, Record]], list[Any]]:
    """The steps behind the roots, earliest first, and the leaves that they start from.

    A step whose serial number is below `since` counts as a leaf.
    """
    recording = RECORDER.get() is not None
    steps: dict[int, tuple[Step, Record]] = {}
    leaves: dict[History, None] = {}
    pending: list[History | None] = [*roots]
    for step in pending:
        if type(step) is not Step or step.serial < since:
            if step is not None:
                leaves[step] = None
        elif step.serial not in steps:
            if (record := step.record) is None:
                raise TapeError(
                    "an earlier `backward` has released this history; pass `keep=True` to that "
                    "one, or `.detach()` what is carried over from one step to the next"
                )
            if recording or record.out.level:
                _need_recordable(record)
            steps[step.serial] = step, record
            pending += record.parents
    return [*map(steps.__getitem__, sorted(steps))], [*leaves]


def _need_recordable(record: Record) -> None:
    recorder = RECORDER.get()
    if not isinstance(record.out, Node) and recorder is not None and recorder.replays:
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

    @cached_property
    def cleared(self) -> set[int]:
        """The ids of the records whose totals this pass has made by undoing a write."""
        return set()


def propagate(totals: Totals, record: Record, wanted: Sequence[int], grad: Value) -> None:
    """Add to `totals` what `grad` gives to the inputs of a step at the `wanted` positions."""
    if MONITORS and MONITORS[0].idle:
        return MONITORS[0].run_vjp(totals, record, wanted, grad)
    op, inputs, out, parents, shortcut, _ = record
    arrays = shortcut and (grad.array if type(grad) is Concrete else _part_arrays(grad))
    if shortcut is not None and arrays is not None:
        slopes = iter(quiet().run(shortcut, wanted, arrays))
        for which in wanted:
            whole = Concrete(inputs[which].spec, next(slopes), CPU)
            parent: Any = parents[which]
            totals[parent] = totals[parent] + whole if parent in totals else whole
        return None
    shares: Sequence[Value | None]
    if type(op) is Select and _added_in_place(totals, parents[0], op, grad):
        return None
    if type(op) is WithIndex and _is_plain(grad) and isinstance(totals, _Sums):
        shares = _unwritten(totals, record, wanted, grad)
    elif op.transparent:
        found = _natively(op, wanted, grad, out, inputs) if op.native_whole else None
        shares = found or _through_expansion(record, wanted, grad)
    else:
        found = _natively(op, wanted, grad, out, inputs) if op.native_from else None
        if found is None and (op.reads_inputs or op.reads_output):  # The others take a step or two.
            found = recipes.gradients(op, wanted, grad, out, inputs)
        shares = found or op.input_gradients(wanted, grad, out, inputs)
    for at, which in enumerate(wanted):
        share, parent = shares[at], parents[which]
        if share is not None and parent is not None:
            totals[parent] = totals[parent] + share if parent in totals else share
    return None


def _natively(
    op: Op, wanted: Sequence[int], grad: Value, out: Value, inputs: Sequence[Value]
) -> Sequence[Value | None] | None:
    """The gradients of a large op from one plan, which fuses the work of its derivative."""
    given = [*inputs, *(grad.by_position.values() if type(grad) is Cotangents else [grad])]
    # Asking about the sizes of a recording's values would tie its plan to the answer.
    if out.level or not op.is_large(given) or any(x.level for x in given):
        return None
    shares: Sequence[Value | None] | None = _native.kernels().gradients(
        op, wanted, grad, out, inputs
    )
    return shares


def _part_arrays(grad: Value) -> list[Array | None] | None:
    """The gradients of several results as arrays, if they are plain ones."""
    if not isinstance(grad, Cotangents):
        return None
    if any(type(part) is not Concrete for part in grad.by_position.values()):
        return None
    return [part.array if isinstance(part, Concrete) else None for part in grad.parts()]


def _is_plain(grad: Value) -> bool:
    return type(grad) is Concrete and grad.device is CPU and grad.dtype not in HALVES


def _unwritten(totals: _Sums, record: Record, wanted: Sequence[int], grad: Any) -> list[Any]:
    """The derivative of `x[key] = value`. A run of writes copies the gradient only once."""
    op, inputs, out, (parent, *_) = cast(WithIndex, record.op), *record[1:4]
    if id(record) in totals.cleared and 0 in wanted:
        shares = {
            which: Concrete(share.spec, cast(Concrete, share).array.copy(), CPU)
            for which in wanted
            if which and (share := op.input_gradients([which], grad, out, inputs)[0])
        }
        indices = [cast(Concrete, index).array for index in inputs[2:]]
        quiet().run(op.write, CPU.xp, grad.array, grad.like(0).array, *indices)
        found = [shares.get(which, grad) for which in wanted]
    else:
        found = list(op.input_gradients(wanted, grad, out, inputs))
    totals.cleared.discard(id(record))
    if 0 in wanted and isinstance(parent, Step):
        totals.ours.add(parent)
        if parent.record is not None and type(parent.record.op) is WithIndex:
            totals.cleared.add(id(parent.record))
    return found


def _added_in_place(totals: Totals, parent: History | None, op: Select, grad: Value) -> bool:
    """Only the first slice's gradient is made whole, or a loop over `x[:, t]` is quadratic."""
    if not _is_plain(grad) or parent is None or not isinstance(totals, _Sums):
        return False
    if parent in totals.ours and type(total := totals[parent]) is Concrete:
        quiet().run(op.add_to, total.array, cast(Concrete, grad).array)
        return True
    totals.ours.add(parent)
    return False


def _through_expansion(record: Record, wanted: Sequence[int], grad: Value) -> list[Value | None]:
    """The derivative of a composite that ran by its shortcut, where that cannot give it."""
    values, parents = zip(*map(untrack, record.inputs), strict=True)
    entries: dict[int, Step] = {}
    for which in wanted:  # A step of its own tells each input from another with the same history.
        value, source = values[which], cast(History, record.parents[which]).source
        entries[which] = Step(Record(Identity(), [value], value, [parents[which]]), source)
    histories = [entries.get(which, parent) for which, parent in enumerate(parents)]
    _, end = untrack(record.op(*map(track, values, histories)))
    found = differentiate([(end, grad)], entries.values())
    shares = [found.get(start) for start in entries.values()]
    return shares if any(parents) else [x if x is None else untrack(x)[0] for x in shares]


class Deferred:
    """The part of a backward pass that only traced leaves need, run when one is first read."""

    def __init__(self, leaves: list[Leaf]) -> None:
        self.leaves = leaves
        self.edges: list[tuple[Record, list[int], Value]] = []
        self.steps: list[tuple[Step, Record]] = []  # latest first
        self.totals: Totals = {}

    @property
    def wanted(self) -> bool:
        """Whether anyone still holds a tensor to ask with."""
        return any(leaf.cell() is not None for leaf in self.leaves)

    def resolve(self) -> Totals:
        totals = _Sums(self.totals)
        for edge in self.edges:
            propagate(totals, *edge)
        for step, record in self.steps:
            if (grad := totals.pop(step, None)) is not None:
                wanted = [which for which, parent in enumerate(record.parents) if parent]
                propagate(totals, record, wanted, grad)
        self.edges, self.steps, self.totals = [], [], totals
        return totals


def backward(root: History, seed: Value, keep: bool) -> tuple[Totals, Deferred | None]:
    """The parameters' gradients, and the means to get the traced leaves' later."""
    steps, leaves = walk(root)
    traced = [leaf for leaf in leaves if not leaf.is_parameter and leaf.cell()]
    later, totals = Deferred(traced) if traced else None, _Sums({root: seed})
    while steps:
        step, record = steps.pop()
        if not keep:
            step.record = None
        if not step.trains:
            if later is not None:
                later.steps.append((step, record))
        elif (grad := totals.pop(step, None)) is not None:
            now: list[int] = []
            for which, parent in enumerate(record.parents):
                if parent is None:
                    continue
                # A joint derivative is not asked twice, which would do its shared work twice.
                if parent.trains or (later is not None and _is_joint(record.op)):
                    now.append(which)
                elif later is not None:
                    later.edges.append((record, [which], grad))
            propagate(totals, record, now, grad)
    if later is not None:
        later.totals = {x: totals.pop(x) for x in list(totals) if not x.trains}
    return totals if root.trains else {}, later


def _is_joint(op: Op) -> bool:
    return op.joint or isinstance(op, MultiOp)


def _after(targets: Collection[History]) -> int:
    """The first serial number of a step that may lead to one of the targets."""
    return min((target.serial for target in targets), default=0) + 1


def starts(roots: Iterable[History | None], targets: Collection[History]) -> list[History]:
    """All that the roots depend on among the leaves, and the steps no later than the targets."""
    return walk(*filter(None, roots), since=_after(targets))[1]


def differentiate(
    seeds: Iterable[tuple[History | None, Value]], targets: Collection[History]
) -> Totals:
    """From the gradients of some roots, those of the targets that they depend on.

    The results have a history of their own, and the roots' is kept.
    """
    totals: Totals = {}
    for root, seed in seeds:
        if root is not None:
            totals[root] = totals[root] + seed if root in totals else seed
    steps, _ = walk(*totals, since=_after(targets))
    reaching: set[History | None] = set(targets)
    for step, record in steps:
        if not reaching.isdisjoint(record.parents):
            reaching.add(step)
    tracked = track if (recorder := RECORDER.get()) is None else recorder.tracked
    for step, record in reversed(steps):
        grad = totals.get(step) if step in targets else totals.pop(step, None)
        wanted = [which for which, x in enumerate(record.parents) if x in reaching]
        if grad is not None and wanted:
            inputs, out = (
                list(map(tracked, record.inputs, record.parents)),
                tracked(record.out, step),
            )
            propagate(totals, record._replace(inputs=inputs, out=out, shortcut=None), wanted, grad)
    return totals
