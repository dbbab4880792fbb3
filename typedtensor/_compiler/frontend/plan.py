"""One recording of a function, and how to call it again with other values."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..._devices.device import CPU, Array
from ..._errors import GraphError
from ..._graph.node import Live, Node, Placeholder
from ..._ops.base import Concrete, Value
from ..._ops.live import LiveFloat
from ..._tensor.autodiff.backward import Deferred
from ..._tensor.autodiff.gradients import Gradients
from ..._tensor.autodiff.history import Leaf
from ..._tensor.cell import CONSTANT, CUT, DATA, HISTORY, Cell
from ..._tensor.core import Core, wrap
from ..._tensor.staging.recording import FLOAT, Guard, Recorder, recording
from ..placement import build
from ..program import Program
from .arguments import flatten, rebuild
from .state import State, contiguous

Reader: TypeAlias = Callable[[list[Any]], Array]
"""From a call's flattened arguments, the array for one input."""

Maker: TypeAlias = Callable[[list[Any], list[Array]], Any]
"""From a call's flattened arguments and the output arrays, one part of its result."""


def signature(leaves: Sequence[Any], pinned: Collection[Cell]) -> tuple[Hashable, ...]:
    """All that a recording depends on in these arguments. Parameters, and tensors that the
    function also reaches by itself, count by identity; the rest by what they are like."""
    found: list[Hashable] = []
    seen: dict[Cell, int] = {}
    for leaf in leaves:
        if isinstance(leaf, Core):
            cell = leaf._cell
            if cell in pinned or (cell.origin is not None and cell.is_parameter):
                found.append((cell, leaf._owns_tape))
            else:
                traced = cell.role == HISTORY and cell.own_leaf is not None
                alias = seen.setdefault(cell, len(seen))
                value = cell.value
                found.append((value.spec, value.device, leaf._owns_tape, cell.role, traced, alias))
        elif isinstance(leaf, Gradients):
            held = tuple((key, cell.value.spec) for key, cell in leaf._parameters.items())
            found.append((held, tuple(_traced_among(leaf, leaves))))
        else:
            found.append(None)
    return tuple(found)


def _traced_among(grads: Gradients, leaves: Sequence[Any]) -> list[int]:
    """Which of the arguments are traced leaves that `grads` has a gradient for."""
    tensors = [(i, x) for i, x in enumerate(leaves) if isinstance(x, Core)]
    return [i for i, x in tensors if not x._cell.is_parameter and x in grads]


def _array(value: Value | None) -> Array:
    if not isinstance(value, Concrete):
        raise GraphError("a compiled function takes real tensors, not lazy ones; `eval` them first")
    return contiguous(value)


def _argument(index: int, leaves: list[Any]) -> Array:
    value = leaves[index]._cell.value
    if type(value) is Concrete and value.array.flags.c_contiguous:
        return value.array
    return _array(leaves[index]._cell.read())


class Recording:
    """Calls the function on stand-ins for its arguments, and keeps what it did."""

    def __init__(
        self, call: Callable[[list[Any]], Any], leaves: list[Any], pinned: Collection[Cell]
    ) -> None:
        self.recorder = Recorder()
        self.readers: dict[Node, Reader] = {}
        self.outputs: list[Node] = []
        self._stand_ins: dict[Cell, tuple[int, Cell, Value]] = {}
        try:
            with recording(self.recorder):
                arguments = [
                    self._tensor(i, x, pinned) if isinstance(x, Core) else x
                    for i, x in enumerate(leaves)
                ]
                arguments = [self._other(i, arguments, leaves) for i in range(len(leaves))]
                results: list[Any] = []
                self.outline = flatten(call(arguments), results)
                self.makers = list(map(self._maker, results))
                self.assigned = [
                    (index, self._output(cell.value))
                    for index, cell, start in self._stand_ins.values()
                    if cell.value is not start
                ]
        finally:
            self.recorder.scope.refusal = (
                "this tensor was made while a compiled function was recorded, and has no value; "
                "return it from the function, or `assign` it to a tensor made outside"
            )

    def _input(self, like: Value, reader: Reader) -> Node:
        node = self.recorder.scope.source(Placeholder("an argument"), like.spec, like.device)
        self.readers[node] = reader
        return node

    def _tensor(self, index: int, tensor: Core, pinned: Collection[Cell]) -> Any:
        cell = tensor._cell
        if cell in pinned or cell.is_parameter:
            return tensor
        if cell not in self._stand_ins:
            node = self._input(cell.value, partial(_argument, index))
            traced = cell.role == HISTORY and cell.own_leaf is not None
            stand_in = Cell.leaf(node, False) if traced else Cell(node, cell.role, cell.origin)
            self._stand_ins[cell] = index, stand_in, node
        return wrap(self._stand_ins[cell][1], tensor._owns_tape)

    def _other(self, index: int, arguments: list[Any], leaves: list[Any]) -> Any:
        given = arguments[index]
        if isinstance(given, Core):
            return given
        if not isinstance(given, Gradients):
            return LiveFloat(self._input(Value(FLOAT, CPU), lambda x: np.array(float(x[index]))))

        def of_parameter(leaf: Leaf) -> Reader:
            return lambda leaves: _array(leaves[index]._parameters[leaf].read())

        def of_traced(at: int) -> Reader:
            return lambda leaves: _array(leaves[index]._find(leaves[at]._cell.own_leaf))

        held = given._parameters.items()
        totals = {leaf: self._input(cell.value, of_parameter(leaf)) for leaf, cell in held}
        traced = {
            arguments[at]._cell.own_leaf: self._input(leaves[at]._cell.value, of_traced(at))
            for at in _traced_among(given, leaves)
        }
        return _gradients(totals, traced)

    def _output(self, value: Value) -> Callable[[list[Array]], Concrete]:
        at, spec, device = len(self.outputs), value.spec, value.device
        self.outputs.append(self.recorder.scope.lift(value))
        return lambda arrays: Concrete(spec, arrays[at], device)

    def _maker(self, result: Any) -> Maker:
        if isinstance(result, Core):
            return self._tensor_maker(result)
        if isinstance(result, Gradients):
            return self._gradients_maker(result)
        if isinstance(result, LiveFloat):
            number = self._output(result.value)
            return lambda leaves, arrays: float(number(arrays).array)
        return lambda leaves, arrays: result

    def _tensor_maker(self, tensor: Core) -> Maker:
        if tensor._owns_tape:
            raise GraphError(
                "a compiled function cannot return a tensor that owns a tape; call `backward` "
                "inside it and return the gradients, or return the tensor's `.detach()`"
            )
        cell = tensor._cell
        value = self._output(self.recorder.read(cell))
        lost = cell.origin.source if cell.origin and cell.role in (HISTORY, CUT) else None
        role = CUT if lost else CONSTANT if cell.role == CONSTANT else DATA
        return lambda leaves, arrays: wrap(Cell(value(arrays), role, lost))

    def _gradients_maker(self, grads: Gradients) -> Maker:
        totals = {leaf: self._output(value) for leaf, value in grads._values().items()}
        arguments: dict[object, int] = {
            cell.own_leaf: index for index, cell, _ in self._stand_ins.values()
        }
        traced = [
            (x, arguments.get(x), self._output(value)) for x, value in grads._traced().items()
        ]

        def make(leaves: list[Any], arrays: list[Array]) -> Gradients:
            return _gradients(
                {leaf: value(arrays) for leaf, value in totals.items()},
                {x if at is None else leaves[at]._cell.own_leaf: v(arrays) for x, at, v in traced},
            )

        return make


def _gradients(parameters: Mapping[Leaf, Value], traced: Mapping[Any, Value]) -> Gradients:
    done = Deferred(list(traced))
    done.totals = dict(traced)
    return Gradients._of(parameters, [(1, done)])


class Plan:
    """A recording, built. Its inputs are the captured cells, then the arguments, then the draws."""

    def __init__(self, made: Recording, guards: Sequence[Guard]) -> None:
        recorder = made.recorder
        self._state = State(recorder.captured, recorder.written)
        self.cells = self._state.cells
        self._readers = list(made.readers.values())
        self._draws = [node.op.read for node in recorder.live if isinstance(node.op, Live)]
        self._outline, self._makers, self._assigned = made.outline, made.makers, made.assigned
        self._guards, self._epoch = recorder.guards, -1
        self._always = guards
        self._lock = threading.RLock()
        self._last_inputs: list[Array] | None = None
        inputs = [*recorder.captured.values(), *made.readers, *recorder.live]
        updates = {recorder.captured[cell]: node for cell, node in recorder.written.items()}
        program = Program(inputs, made.outputs, updates, recorder.results).simplified()
        self._executable = build(program, steady=len(recorder.captured))

    def broken_guard(self) -> str | None:
        for guard in self._always:
            if not guard.holds():
                return guard.what
        if self._epoch != (epoch := Guard.epoch):
            for guard in self._guards:
                if not guard.holds():
                    return guard.what
            self._epoch = epoch
        return None

    def why_unfit(self) -> str | None:
        return self.broken_guard() or self._state.change()

    def call(self, leaves: list[Any]) -> list[Any] | None:
        """A list of the one result, or `None`, with nothing done, if the plan no longer fits."""
        if self.broken_guard() is not None:
            return None
        with self._lock:
            self._last_inputs = None
            inputs = [reader(leaves) for reader in self._readers]
            if self._draws and self._state.change() is None:
                inputs += [contiguous(draw()) for draw in self._draws]
            arrays = self._state.bind(self._executable)
            if arrays is None:
                return None
            for index, array in enumerate(inputs, len(arrays)):
                self._executable.moved(index, array)
            outputs = self._executable.run(arrays + inputs)
            self._last_inputs = inputs
        for index, value in self._assigned:
            leaves[index]._cell.write(value(outputs))
        if self._outline is None:  # a single tensor
            return [self._makers[0](leaves, outputs)]
        return [rebuild(self._outline, iter([make(leaves, outputs) for make in self._makers]))]

    def explain(self, timed: bool) -> list[str]:
        if not timed:
            return self._executable.explain(None)
        with self._lock:
            if self._last_inputs is None or self._state.change() is not None:
                raise GraphError(
                    "timing needs the inputs of a successful call; call it again first"
                )
            state = [_array(cell.read()) for cell in self._state.cells]
            return self._executable.explain(state + self._last_inputs)
