"""A recording, built, and how to call it again with other values."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, Final

from ..._devices.device import Array
from ..._errors import GraphError, TypedTensorError
from ..._graph.node import Live
from ..._tensor.cell import Cell
from ..._tensor.interrupts import Uninterrupted
from ..._tensor.staging.recording import Guard
from ..cpu.host import Native
from ..placement import build
from ..program import Program
from ..workspace import Workspace
from .locks import holding, locks_of
from .numbers import Changed, Feed
from .places import Known
from .recording import Recording
from .state import State
from .tensors import array_of, elements

UNFIT: Final = object()
"""What `Plan.call` gives, with nothing done, if the plan does not fit."""


class Plan:
    """The program's inputs are, in order: the state, which is always the same cells; the bound
    cells that it writes; those that it reads; the shares of gradients; the draws; the numbers."""

    def __init__(self, made: Recording, workspace: Workspace) -> None:
        recorder, guards = made.recorder, made.guards
        captured, bound = recorder.captured, guards.bound
        self._name, self._catches = made.name, made.observer.catches
        self._state = State([cell for cell in captured if cell not in bound], recorder.written)
        written = [cell for cell in recorder.written if cell in bound]
        read = [cell for cell in captured if cell in bound and cell not in recorder.written]
        steady = [cell for cell in read if not _moves(bound[cell], made.moving)]
        read = [*steady, *(cell for cell in read if _moves(bound[cell], made.moving))]
        shares = [share for share in made.tensors.shares if share.cell in guards.cells]
        self._matcher = guards.returning(
            [guards.cells[cell] for cell in written],
            [guards.cells[cell] for cell in read],
            [f"({guards.name(x.gradients)}, {guards.cells[x.cell]})" for x in shares],
            [guards.numbers[index] for index in made.numbers.labels],
            made.kept,
        )
        self._match, self._finish = self._matcher.match, made.finish
        self._draws = [node.op.read for node in recorder.live if isinstance(node.op, Live)]
        self._starts = [(stream, start) for stream, (start, _) in made.observer.streams.items()]
        self._feed = Feed(made.numbers)
        self._guards, self._epoch = recorder.guards, -1
        self._locks = locks_of(recorder.written)
        self._last: tuple[list[Cell], list[Array]] | None = None

        inputs = [captured[cell] for cell in (*self._state.cells, *written, *read)]
        inputs += [*(share.node for share in shares), *recorder.live]
        updates = {captured[cell]: node for cell, node in recorder.written.items()}
        inputs_and_numbers = [*inputs, *made.numbers.inputs.values()]
        self.variables = made.numbers.variables if made.numbers.sources else None
        self._names, self._sizes = made.numbers.names(), self._feed.sizes
        outputs = made.tensors.outputs
        program = Program(inputs_and_numbers, outputs, updates, recorder.results, self.variables)
        steady_count = len(self._state.cells) + len(written) + len(steady)
        self._executable = build(program.simplified(), steady_count, workspace)
        for index, array in enumerate(self._feed.arrays, len(inputs)):
            self._executable.moved(index, array)
        # Native code writes all state in one call, which Ctrl-C cannot split.
        is_native = isinstance(self._executable, Native)
        self._is_atomic = not made.has_effects and (is_native or not updates)

    def _broken_guard(self) -> str | None:
        """The library's own guards are checked only when one of them may have failed."""
        epoch = Guard.epoch
        for guard in self._guards:
            if not guard.holds():
                return guard.what
        self._epoch = epoch
        return None

    def why_unfit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        if why := self._matcher.why_not(args, kwargs) or self._broken_guard():
            return why
        try:
            self._feed.update(self._match(args, kwargs)[3])
        except Changed as change:
            return str(change)
        return self._state.change()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            found = self._match(args, kwargs)
            if found[3]:
                self._feed.update(found[3])
        except Exception:
            return UNFIT
        if self._epoch != Guard.epoch and self._guards and self._broken_guard():
            return UNFIT
        if self._is_atomic:
            return holding(self._locks, self._run, found)
        with Uninterrupted():
            return holding(self._locks, self._run, found)

    def _run(self, found: tuple[Any, ...]) -> Any:
        written, read, shares, _, kept = found
        executable, self._last = self._executable, None
        inputs = [*map(elements, read)]
        if shares:
            inputs += [array_of(gradients._find(cell.own_leaf)) for gradients, cell in shares]
        arrays = self._state.bind(executable)
        if arrays is None:
            return UNFIT
        if self._feed.sizes != self._sizes:
            self._resize()
        for stream, start in self._starts:
            stream.bit_generator.state = start
        if self._draws:
            inputs += [array_of(draw()) for draw in self._draws]
        given = [*(cell.writable("a call") for cell in written), *inputs] if written else inputs
        for index, array in enumerate(given, len(arrays)):
            executable.moved(index, array)
        try:
            outputs = executable.run(arrays + given + self._feed.arrays)
        except (IndexError, TypedTensorError) as error:
            if self._catches is None:
                raise
            raise GraphError(
                f"{self._name} has a handler that might have caught this error ({self._catches}), "
                f"but a compiled function cannot go on after one: {error}; catch it outside"
            ) from error
        self._last = written, inputs
        return self._finish(kept, self._feed.values, outputs)

    def _resize(self) -> None:
        assert self.variables is not None and self._feed.sizes is not None
        self._sizes, self.variables.values = None, self._feed.sizes  # Ctrl-C may come in between.
        self._executable.resized()
        self._sizes = self._feed.sizes

    def explain(self, timed: bool) -> list[str]:
        heading, *lines = self._explain(timed)
        names = ", ".join(self._names[:4] + ["..."] * (len(self._names) > 4))
        return [f"{heading}; for any {names}" if names else heading, *lines]

    def _explain(self, timed: bool) -> list[str]:
        if not timed:
            return self._executable.explain(None)
        if self._last is None or self._state.change() is not None:
            raise GraphError("timing needs the inputs of a successful call; call it again first")
        written, inputs = self._last
        cells = map(elements, [*self._state.cells, *written])
        return self._executable.explain([*cells, *inputs, *self._feed.arrays])


def _moves(known: Known, moving: Container[object]) -> bool:
    """Whether the way to it leads through an argument, or through something that is replaced."""
    while known.origin is not None:
        if known.origin in moving or known.origin.holder in moving:
            return True
        known = known.origin.holder
    return False
