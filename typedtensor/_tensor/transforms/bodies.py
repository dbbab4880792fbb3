"""Recording a user's function as a graph for an op to hold, and applying that op to tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

from ..._devices.device import Device
from ..._errors import GraphError
from ..._graph.node import Node, ancestors
from ..._graph.subgraph import Enclosed, Subgraph
from ..._ops.arithmetic import Identity, StopGradient
from ..._ops.base import Concrete, Op, Value, mixed_devices
from ..._ops.tuples import TUPLE, Pack, Result, unpack
from ..._shapes.spec import Spec
from ..autodiff.history import History, Leaf, Record, Step, run_recorded, track, untrack
from ..cell import CONSTANT, CUT, DATA, HISTORY, Cell
from ..core import Core, tell_observers, wrap
from ..staging.recording import RECORDER, Recorder, read, write

_ROLES: Final = (CONSTANT, DATA, HISTORY, CUT)


class Mark(NamedTuple):
    """What a tensor is to the tape."""

    owns_tape: bool
    role: int
    source: Leaf | None

    @classmethod
    def of(cls, tensor: Core) -> Mark:
        cell = tensor._cell
        source = cell.origin.source if cell.origin and cell.role in (HISTORY, CUT) else None
        return cls(tensor._owns_tape, cell.role, source)

    @property
    def rank(self) -> tuple[int, bool]:
        return _ROLES.index(self.role), self.source is not None and self.source.is_parameter

    def joined(self, other: Mark) -> Mark:
        """The mark of a tensor that may be either."""
        higher = other if other.rank > self.rank else self
        return higher._replace(owns_tape=self.owns_tape or other.owns_tape)


class _Entrance(Identity):
    """On the tape inside a body, where an argument's history goes on outside."""

    name: str

    def backward(self, which: int, grad: Value, out: Value, *inputs: Value) -> Value:
        raise GraphError(
            f"a gradient that is taken inside {self.name}'s function cannot go back through that "
            "function's arguments; `.detach()` them, or take the gradient outside"
        )


class Body(Recorder):
    """Records a function inside another recording, a lazy graph or eager code.

    The tape inside tells only which results have a history. Their gradients come from the graph.
    """

    scope: Enclosed

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.scope, self.outer = name, Enclosed(), RECORDER.get()
        self.replays = self.outer is not None and self.outer.replays
        if self.outer is not None:
            self.guards, self.notes = self.outer.guards, self.outer.notes
            self.sizes = self.outer.sizes
        self.draws_ahead = False
        self.arguments: list[Node] = []
        self._entered: Any = [], []
        """Values and histories that a carry may have come to depend on."""
        self._tracked: dict[tuple[Value, History], Cell] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        before = RECORDER.get()
        RECORDER.set(self)
        try:
            yield
        finally:
            RECORDER.set(before)
            self.scope.refusal = (
                f"this tensor was made while {self.name}'s function was recorded, and has no "
                "value outside it; return it from that function"
            )

    def argument(self, outer: Core, spec: Spec, carried: Mark | None = None) -> Any:
        """A tensor that stands for a slice of `outer`, or for a carry that starts as it."""
        node, history = self.scope.input(spec, outer._cell.value.device), outer._cell.history
        self.arguments.append(node)
        mark = carried or Mark.of(outer)
        if mark.role != HISTORY or mark.source is None:
            return wrap(Cell(node, mark.role, mark.source), mark.owns_tape)
        self._note(node, history or mark.source)
        values, parents = self._entered if carried else ([node], [history])
        step = Step(Record(_Entrance(self.name), values, node, parents), mark.source)
        return wrap(Cell(node, HISTORY, step), mark.owns_tape)

    def _note(self, value: Value, history: History) -> None:
        self._entered[0].append(value)
        self._entered[1].append(history)

    def _is_own(self, value: Value) -> bool:
        return isinstance(value, Node) and value.scope is self.scope

    def read(self, cell: Cell) -> Node:
        if isinstance(cell.value, Node) and (self._is_own(cell.value) or cell.value.scope.refusal):
            return self.scope.lift(cell.value)
        if cell not in self.captured:
            self.captured[cell] = self.scope.input(cell.value.spec, cell.value.device)
            if cell.history is not None:
                self._note(self.captured[cell], cell.history)
        return self.written.get(cell) or self.captured[cell]

    def write(self, cell: Cell, value: Value) -> None:
        super().write(cell, StopGradient()(self.scope.lift(value)))

    def tracked(self, value: Value, history: History | None) -> Value:
        if history is None or type(value) is Value or self._is_own(value):
            return track(value, history)
        if value.dtype == TUPLE:
            return Pack()(*(self.tracked(*untrack(x)) for x in unpack(track(value, history))))
        cell = self._tracked.setdefault((value, history), Cell(value, HISTORY, history))
        return track(self.read(cell), history)

    def ahead(self, produce: Callable[[], Concrete], spec: Spec, device: Device) -> Node:
        raise GraphError(
            f"a schedule is Python code, so it cannot run inside {self.name}'s function once that "
            "is recorded; set `lr` to a number there, or write a Python loop"
        )

    def graph(
        self, inputs: Sequence[Node], outputs: Sequence[Node], results: Sequence[Node]
    ) -> Subgraph:
        """`inputs` are followed by those for `shared()`. Unused `results` are the effects."""
        used = {*outputs, *(x for node in ancestors(results) for x in node.inputs)}
        effects = [node for node in dict.fromkeys(results) if node.inputs and node not in used]
        shared = [node for node in self._shared() if node not in inputs]
        devices = list(dict.fromkeys(x.device for x in (*inputs, *shared, *outputs)))
        if devices[1:]:
            raise mixed_devices(self.name, devices[0], devices[1])
        return Subgraph([*inputs, *shared], outputs, effects)

    def _shared(self) -> dict[Node, Cell]:
        taken = {node: Cell(outer, CONSTANT) for outer, node in self.scope.closure.items()}
        return {node: cell for cell, node in self.captured.items()} | taken

    def shared(self, but: Iterable[Cell] = ()) -> list[Cell]:
        """The cells from outside that the function has used."""
        omitted = set(but)
        return [cell for cell in self._shared().values() if cell not in omitted]

    def apply(
        self, op: Op, operands: Sequence[Cell], marks: Sequence[Mark], state: Sequence[Cell] = ()
    ) -> list[Any]:
        """The op's results as tensors. The first are the new values of the `state`, instead."""
        if state and self.outer is None:
            raise GraphError(
                f"{self.name}'s function assigns to {state[0].own_leaf or 'a tensor'} from "
                "outside, which a lazy graph cannot do; make it part of the carry or the result"
            )
        if any(x.history for x in state) and any(mark.role == HISTORY for mark in marks):
            raise GraphError(
                f"{self.name}'s function changes a parameter, so a gradient cannot pass through "
                "it; `.detach()` what the function returns"
            )
        if self.outer is not None and not op.pure:
            self.outer.draws_ahead = False
        results = applied(op, operands, [*[Mark(False, DATA, None)] * len(state), *marks])
        for cell, new in zip(state, results, strict=False):
            write(cell, new._cell.value)
        return results[len(state) :]


def lazy_among(cells: Iterable[Cell]) -> Node | None:
    """A node of a lazy graph, if that is what one of the cells holds."""
    nodes = (cell.value for cell in cells if isinstance(cell.value, Node))
    return next(nodes, None) if RECORDER.get() is None else None


def applied(op: Op, operands: Sequence[Cell], marks: Sequence[Mark]) -> list[Any]:
    """The results of an op that holds a graph, as tensors with these marks."""
    lazy = lazy_among(operands)
    values = list(map(read if lazy is None else lazy.scope.capture, operands))
    recorded = any(mark.role == HISTORY for mark in marks)
    value, history = run_recorded(op, values, [x.history if recorded else None for x in operands])
    if (recorder := RECORDER.get()) is not None:
        recorder.results.append(recorder.scope.lift(value))
    return unpacked(op, operands, values, Cell(value, HISTORY if history else DATA, history), marks)


def unpacked(
    op: Op, operands: Sequence[Cell], values: Sequence[Value], results: Cell, marks: Sequence[Mark]
) -> list[Any]:
    """A tensor for each of the `results`, which `op` gave for the operands' values."""
    tell_observers(results, op, list(map(wrap, operands)), values)
    tensors = []
    for at, mark in enumerate(marks):
        parent = results.history if mark.role == HISTORY else None
        value, history = run_recorded(Result(at), [results.value], [parent])
        if mark.role == HISTORY:
            cell = Cell(value, HISTORY if history else DATA, history)
        else:
            cell = Cell(value, mark.role, mark.source)
        tell_observers(cell, Result(at), [wrap(results)], [results.value])
        tensors.append(wrap(cell, mark.owns_tape))
    return tensors
