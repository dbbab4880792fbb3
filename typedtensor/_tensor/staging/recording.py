"""While `compile` records a function, every op, draw and assignment goes to its graph."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import FrameType
from typing import Any, Final, Protocol, cast

import numpy as np

from ..._devices.device import CPU, Device
from ..._errors import ConfigError
from ..._graph.node import Live, Node, Placeholder, Scope
from ..._ops.base import Concrete, Value, from_host, scalar
from ..._ops.gathering import forbid
from ..._ops.lazy import Draw
from ..._ops.live import LiveFloat, as_float
from ..._shapes.gathering import Refusal
from ..._shapes.spec import Spec
from ..._shapes.varying import Variables
from ..autodiff.history import History, track
from ..cell import CONSTANT, Cell

FLOAT: Final = Spec((), "f64")


class Sizes(Protocol):
    """What a recording knows of the sizes that vary between its calls."""

    variables: Variables

    def shown_sizes(self, sizes: tuple[Any, ...], caller: FrameType) -> tuple[Any, ...]:
        """The sizes as the code in this frame is to have them."""


class Watcher(Protocol):
    """What a recording knows of the Python around the function."""

    def number(self, label: str, produce: Callable[[], Any]) -> Any:
        """What `produce()` gives before each call, as a number that Python can compute with."""

    def unchanged(self, op: str, *functions: object) -> AbstractContextManager[None]:
        """Refuse the function if the block changes any of that."""


class Recorder:
    """What one recording has learnt of the world outside the function."""

    replays = True
    """Whether the graph outlives this call, so that it cannot use a history from before."""

    def __init__(self) -> None:
        self.scope = Scope()
        self.captured: dict[Cell, Node] = {}
        """The cells that were there before, and the node of each one's value at the start."""
        self.written: dict[Cell, Node] = {}
        self.live: list[Node] = []
        self.draws_ahead = True
        """Whether draws are made before the plan runs: only until their number depends on data."""
        self.results: list[Node] = []
        """Every op's result, since even an unused one must report an index that is out of range."""
        self.buffers: set[Cell] = set()
        """The buffers that the function has made, which cannot outlive the call."""
        self.guards: list[Guard] = []
        self.notes: dict[object, Any] = {}
        """For callers that must remember something until the recording ends. A plan serves no
        other tensor in place of one whose cell is a key here."""
        self.sizes: Sizes | None = None
        self.watcher: Watcher | None = None

    def read(self, cell: Cell) -> Node:
        if isinstance(cell.value, Node):
            return self.scope.lift(cell.value)
        if cell not in self.captured:
            spec, device = cell.value.spec, cell.value.device
            self.captured[cell] = self.scope.source(Placeholder("a captured tensor"), spec, device)
        return self.written.get(cell) or self.captured[cell]

    def write(self, cell: Cell, value: Value) -> None:
        self.read(cell)
        if cell in self.captured:
            self.written[cell] = self.scope.lift(value)
        else:
            cell.write(self.scope.lift(value))

    def tracked(self, value: Value, history: History | None) -> Value:
        """A value that the tape has kept, for a derivative that is to have a history itself."""
        return track(value, history)

    def ahead(self, produce: Callable[[], Concrete], spec: Spec, device: Device) -> Node:
        """The node for what `produce` gives before each run."""
        self.live.append(self.scope.source(Live(produce), spec, device))
        return self.live[-1]

    def draw(self, produce: Callable[[], Concrete], spec: Spec, device: Device) -> Node:
        """The node for a random draw. A run makes its draws in the order of these calls."""
        if self.draws_ahead:
            return self.ahead(produce, spec, device)
        anchor = self.scope.lift(scalar(0, "i64", device))
        self.results.append(self.scope.lift(Draw(produce, spec)(anchor)))
        return self.results[-1]


class Guard:
    """A part of the library's own state that a plan relies on. It is reused while `holds()`.

    Guards are checked again only after `Guard.disturb()`, so whatever changes such a thing must
    call it.
    """

    epoch = 0

    def __init__(self, what: str, holds: Callable[[], bool]) -> None:
        self.what = what
        self.holds = holds

    @staticmethod
    def disturb() -> None:
        Guard.epoch += 1


class _PerThread(threading.local):
    recorder: Recorder | None = None


class _Current:
    """The recorder of this thread. Unlike a context variable, no new thread can inherit it."""

    def __init__(self) -> None:
        self._local = _PerThread()
        self.get: Callable[[], Recorder | None] = partial(getattr, self._local, "recorder")

    def set(self, recorder: Recorder | None) -> None:
        self._local.recorder = recorder


RECORDER: Final = _Current()


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    """Send ops to `recorder`. With `None`, tensors made inside are real and outlive a recording."""
    outer = RECORDER.get()
    try:
        RECORDER.set(recorder)
        yield
    finally:
        RECORDER.set(outer)


class _Inner(Recorder):
    """Records into a graph that the library is building for an op to hold."""

    def __init__(self, scope: Scope, outer: Recorder) -> None:
        super().__init__()
        self.scope, self._outer, self.draws_ahead = scope, outer, False
        self.guards, self.notes = outer.guards, outer.notes

    def read(self, cell: Cell) -> Node:
        own = isinstance(cell.value, Node) and cell.value.scope is self.scope
        return self.scope.lift(cell.value if own else self._outer.read(cell))


@contextmanager
def recording_beside(value: Value) -> Iterator[None]:
    """Send ops to `value`'s graph, if that lies inside the one that is being recorded."""
    recorder, node = RECORDER.get(), value.plain
    if recorder is not None and isinstance(node, Node) and node.scope.depth > recorder.scope.depth:
        recorder = _Inner(node.scope, recorder)
    with recording(recorder):
        yield


def read(cell: Cell) -> Value:
    recorder = RECORDER.get()
    return cell.read() if recorder is None else recorder.read(cell)


def write(cell: Cell, value: Value) -> None:
    recorder = RECORDER.get()
    if recorder is None:
        cell.write(value)
    else:
        recorder.write(cell, value)


def shown(sizes: tuple[Any, ...], wrappers: int = 0) -> tuple[Any, ...]:
    """Sizes for whoever called the method that calls this, through so many wrappers."""
    recorder = RECORDER.get()
    if recorder is None or recorder.sizes is None or all(type(size) is int for size in sizes):
        return sizes
    return recorder.sizes.shown_sizes(sizes, sys._getframe(2 + wrappers))


def fresh(value: Value) -> Value:
    """`value` for a new cell: one made while recording starts anew at every call."""
    recorder = RECORDER.get()
    return value if recorder is None else recorder.scope.lift(value)


def live(
    produce: Callable[[], Concrete], spec: Spec, device: Device, near: Value | None = None
) -> Value:
    """`produce()` now, or at each run when recording or when `near` is lazy. For random draws."""
    if (recorder := RECORDER.get()) is not None:
        return recorder.draw(produce, spec, device)
    if isinstance(near, Node):
        return near.scope.source(Live(produce), spec, device)
    return produce()


def live_float(produce: Callable[[], float]) -> float:
    """`produce()` now, or, when recording, a stand-in for what it gives before each call."""
    if (recorder := RECORDER.get()) is None:
        return produce()
    return as_float(recorder.ahead(lambda: from_host(np.array(produce(), np.float64)), FLOAT, CPU))


def require(needs: str, test: Callable[..., Any], *numbers: float) -> None:
    """Refuse settings that fail `test`: now, or at each call of the plan if one is a live float.

    The test is given floats or values, so it joins its comparisons with `&`.
    """
    stand_ins = [x.value for x in cast(tuple[object, ...], numbers) if isinstance(x, LiveFloat)]
    if not stand_ins:
        if not test(*numbers):
            raise ConfigError(f"{needs} but gets {' and '.join(map(str, numbers))}")
    elif (recorder := RECORDER.get()) is not None:
        refusal = Refusal(ConfigError, f"{needs}, which this call's float arguments do not give it")
        check = forbid(~test(*map(stand_ins[0].like, numbers)), refusal)
        recorder.results.append(recorder.scope.lift(check))


class Register:
    """A float that compiled steps read and change, such as a step count or a learning rate."""

    def __init__(self, number: float) -> None:
        self._cell = Cell(from_host(np.array(number, np.float64)), CONSTANT)

    def get(self) -> float:
        """The number, or its stand-in when recording."""
        recorder = RECORDER.get()
        return self.peek() if recorder is None else as_float(recorder.read(self._cell))

    def peek(self) -> float:
        """The number as it is outside any recording."""
        value = self._cell.value
        held = value if type(value) is Concrete else self._cell.concrete("reading a number")
        return float(held.array)

    def shown(self, label: str, kind: type = float) -> Any:
        """`get` for the user's code, which may also branch on a number that no op has computed."""
        if (recorder := RECORDER.get()) is None:
            return kind(self.peek())
        source = self._source(recorder)
        if recorder.watcher is None or source is None:
            return self.get() if kind is float else kind(self.get())
        return (
            recorder.watcher.number(label, lambda: kind(source())) if callable(source) else source
        )

    def _source(self, recorder: Recorder) -> Any:
        """The number as Python has it, a function that gives it before a call, or `None`."""
        if isinstance(self._cell.value, Node) or recorder.watcher is None:
            return None
        node = recorder.written.get(self._cell)
        return self.peek if node is None else recorder.notes.get((self, node))

    def count(self) -> None:
        """Add one."""
        if (recorder := RECORDER.get()) is None:
            self._cell.write(Concrete(FLOAT, np.array(self.peek() + 1), CPU))
            return
        source = self._source(recorder)
        self.set(self.get() + 1)
        if callable(source):
            recorder.notes[self, recorder.written[self._cell]] = lambda: source() + 1

    def set(self, number: float | LiveFloat) -> None:
        if isinstance(number, LiveFloat):
            write(self._cell, number.value.to(CPU))
        else:
            write(self._cell, Concrete(FLOAT, np.array(number, np.float64), CPU))
        recorder = RECORDER.get()
        if recorder is not None and self._cell in recorder.written and isinstance(number, float):
            plain = number.item() if isinstance(number, np.generic) else number
            recorder.notes[self, recorder.written[self._cell]] = plain

    def __reduce__(self) -> tuple[type[Register], tuple[float]]:
        return Register, (self.peek(),)
