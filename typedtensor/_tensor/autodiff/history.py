"""The shared history behind the tape marker: which op made each value, from what."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any, Final, NamedTuple, TypeAlias
from weakref import ref

from ... import _native
from ..._ops.arithmetic import Identity
from ..._ops.base import VJP, Composite, Op, Value
from ..._ops.monitoring import MONITORS
from ..._ops.tuples import DIFFERENTIABLE
from ..._shapes.dims import UNKNOWN
from ..._shapes.spec import Spec

_SERIALS: Final = count()


class Leaf:
    """Where history starts, and the key of a gradient: a parameter or a traced tensor."""

    __slots__ = ("cell", "is_parameter", "made_in_forward", "name", "serial", "trains")

    def __init__(self, cell: Any, is_parameter: bool) -> None:
        self.cell = ref(cell)  # a `Cell`, which is built on this module
        self.is_parameter = self.trains = is_parameter
        self.made_in_forward = False
        self.name: str | None = None
        self.serial = next(_SERIALS)

    @property
    def source(self) -> Leaf:
        return self

    def __str__(self) -> str:
        if self.name:
            return f"the parameter `{self.name}`"
        cell = self.cell()
        kind = "a parameter" if self.is_parameter else "a traced tensor"
        return f"{kind} of shape {cell.value.spec}" if cell else kind


class Record(NamedTuple):
    """What an op's derivative needs. Values whose elements it does not read are hollow."""

    op: Op
    inputs: Sequence[Value]
    out: Value
    parents: Sequence[History | None]
    shortcut: VJP | None = None
    note: object = None
    """A monitor's."""


class Step:
    """One recorded op. `source` is a leaf that it depends on: a parameter, if it `trains` any."""

    __slots__ = ("record", "serial", "source", "trains")

    def __init__(self, record: Record, source: Leaf) -> None:
        if MONITORS:
            record = record._replace(note=MONITORS[0].note(record))
        self.record: Record | None = record  # None once `backward` has released it
        self.source, self.trains = source, source.is_parameter
        self.serial = next(_SERIALS)


History: TypeAlias = Leaf | Step


class Tracked(Value):
    """A value with history. Ops on it extend the history."""

    __slots__ = ("history", "value")

    level = 2

    def __init__(self, value: Value, history: History) -> None:
        self.spec = value.spec
        self.device = value.device
        self.value = value
        self.history = history

    @property
    def plain(self) -> Value:
        return self.value

    def interpret(self, op: Op, spec: Spec, inputs: Sequence[Value]) -> Value:
        if op.transparent and UNKNOWN not in (dim for x in inputs for dim in x.spec.shape):
            assert isinstance(op, Composite)
            return op.expand(*inputs)
        values, parents = zip(*map(untrack, inputs), strict=True)
        return track(*run_recorded(op, values, parents, expand=False))


def track(value: Value, history: History | None) -> Value:
    return value if history is None else Tracked(value, history)


def untrack(value: Value) -> tuple[Value, History | None]:
    return (value.value, value.history) if isinstance(value, Tracked) else (value, None)


def run_recorded(
    op: Op, inputs: Sequence[Value], parents: Sequence[History | None], expand: bool = True
) -> tuple[Value, History | None]:
    """Apply `op`, and return the result with its history, if it has one."""
    if expand and op.transparent and not _runs_whole(op, inputs):
        value, history = untrack(op(*map(track, inputs, parents)))
        if history is None or history not in parents:
            return value, history
        # The op had nothing to do, but its result must not pass for its input.
        op, inputs, parents = Identity(), [value], [history]
    source = None
    for parent in parents:
        if parent is not None and (source is None or not source.trains):
            source = parent.source
    out = op(*inputs)
    if source is None or out.spec.dtype not in DIFFERENTIABLE:
        return out, None
    if not op.reads_inputs:
        inputs = [*map(hollowed, inputs, parents)]
    saved = out if op.reads_output or out.level else Value(out.spec, out.device)
    fields = op, inputs, saved, parents, None, None
    return out, Step(tuple.__new__(Record, fields), source)


def _runs_whole(op: Op, inputs: Sequence[Value]) -> bool:
    large = op.native_whole and op.is_large(inputs) and not any(x.level for x in inputs)
    return large and bool(_native.kernels().has_compiler())


def hollowed(value: Value, history: History | None) -> Value:
    """An input without history is kept whole: nothing else could rebuild it for a lazy graph."""
    return value if history is None or value.level else Value(value.spec, value.device)
