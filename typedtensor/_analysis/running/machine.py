"""The state of a run: the calls in progress, the path taken, and changes that can be undone.

Where a condition cannot be decided, both branches are run from the same state, one after the
other, and their changes are merged at a `Junction`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

from ..._shapes.dims import UNKNOWN, Dim, Polynomial, Symbol
from ..values.conditions import Condition, Facts, Not, Test, Truth, all_of, negated
from ..values.effort import EFFORT, Exhausted
from ..values.joining import chosen, either, one_of
from ..values.objects import (
    CLOCK,
    MISSING,
    Choice,
    Class,
    Function,
    ListValue,
    Mutable,
    Place,
    Scope,
    Value,
    is_dim,
    is_float,
    options,
)
from ..values.tensors import Static
from .records import Fault, Records, Values

if TYPE_CHECKING:
    from .names import Program

Cell: TypeAlias = tuple[Mutable, Hashable]
Read: TypeAlias = tuple[Mutable, Hashable, Value, Value]
"""A cell, what it held, and what stands for its being empty."""
Spared: TypeAlias = tuple[bool, bool]
"""For each of two branches, whether a mistake in it is let be if the other has none."""
NEITHER: Final = False, False
EITHER: Final = True, True

MOST_STEPS: Final = 100_000
"""Past this many expressions from one starting point, calls are no longer followed."""
_MOST_FORKS: Final = 12


class PathEnds(Exception):
    """This path goes no further here: it has returned, raised or jumped."""


@dataclass(slots=True)
class Frame:
    """A call in progress. `site` is where it was made, and `node` is what it is running."""

    scope: Scope
    node: ast.expr | ast.stmt
    function: Function | None = None
    receiver: Value = None
    forks: int = 0
    picks: int = 0
    exit: Junction | None = None
    yielded: ListValue | None = None
    loops: list[tuple[Junction, Junction]] = field(default_factory=list)  # break, continue
    detours: list[Junction] = field(default_factory=list)  # where the loops around here end
    cleanups: list[tuple[int, Callable[[], object]]] = field(default_factory=list)  # by loop depth
    accepted: list[Value] = field(default_factory=list)  # arguments that fit their annotations


class Arrival(NamedTuple):
    guard: Truth
    value: Value
    changes: dict[Cell, Value]
    facts: Facts
    time: int


@dataclass(frozen=True)
class Settings:
    """The symbols that come from the constructor of the class that is being checked."""

    variables: frozenset[Symbol] = frozenset()
    integers: frozenset[Symbol] = frozenset()

    def __contains__(self, name: Any) -> bool:
        return name in self.variables or name in self.integers


class Machine:
    def __init__(self, program: Program, records: Records, frame: Frame) -> None:
        self.program, self.records = program, records
        self.frames, self.frame = [frame], frame
        self.facts = Facts()
        self.path: list[Truth] = []
        self.trail: list[tuple[Mutable, Hashable, Value]] = []
        self.reads: list[Read] | None = None  # those of the call that may be remembered
        self.given: Container[Mutable] = ()  # the objects in its arguments, which its key covers
        self.steps = self.layers_made = 0
        self.summarising = 0  # how many loops around here stand for all their remaining trips
        self.may_be_first = False  # The trip of the innermost one may be its loop's first.
        self.catching = 0  # how many `try` blocks are around here
        self.depth = 0  # how many calls lie between here and the code that is being checked
        self.settings = Settings()
        self.inputs: list[Static] = []  # those of the function that is being checked
        self.has_learnt = False  # It has used numbers that are not written in it or in a type.
        self.imagined: list[Class] = []  # those of which an instance is being made up
        self.in_calls: Values | None = None  # where this call's values are kept, to be shown

    @property
    def place(self) -> Place:
        return Place(self.frame.scope.source, self.frame.node)

    @property
    def layer_work(self) -> int:
        """It grows when a layer is made, or when this call picks one from a list."""
        return self.layers_made + self.frame.picks

    @property
    def is_certain(self) -> bool:
        """Whether this point is reached whenever the code that is being checked is run."""
        ends = [x for frame in self.frames for x in (frame.exit, *frame.detours)]
        has_left = any(end.arrivals for end in ends if end is not None)
        return not (self.path or self.summarising or self.catching or has_left)

    def fresh(self, name: str) -> Dim:
        """A symbol for an integer. In a summarised loop it would be another one on each trip."""
        return UNKNOWN if self.summarising else self.program.integers.new(name)

    def derived(self, name: str, *parts: Hashable) -> Dim:
        """A symbol that is the same whenever it is worked out from the same parts."""
        if UNKNOWN in parts:
            return UNKNOWN
        if parts not in (known := self.program.derived):
            self.keep(known, parts, self.program.integers.new(name))
        return known[parts]

    def keep(self, table: dict[Any, Value], key: Hashable, value: Value) -> None:
        """No branch undoes it, but the end of a definition's check does."""
        table[key] = value
        self.program.provisional.append((table, key))

    def identified(self, truth: Truth) -> Truth:
        if truth is None and isinstance(name := self.fresh("a condition"), Polynomial):
            return Test("positive", name)
        return truth

    def fail(self, error: Exception, clashes: Sequence[tuple[Dim, Dim]] = ()) -> Fault:
        places = [Place(frame.scope.source, frame.node) for frame in self.frames[-1 - self.depth :]]
        receivers = [frame.receiver for frame in self.frames[len(self.frames) - self.depth :]]
        fault = Fault(error, places, receivers, tuple(clashes))
        fault.is_certain = self.is_certain and self.frames[-1 - self.depth].function is None
        fault.is_caught = bool(self.catching)
        self.records.faults.append(fault)
        return fault

    @contextmanager
    def entering(self, frame: Frame, depth: int) -> Iterator[None]:
        outer = self.frame, self.depth, self.in_calls
        self.frames.append(frame)
        self.frame, self.depth = frame, depth
        self._choose_where_to_note()
        try:
            yield
        finally:
            self.frames.pop()
            self.frame, self.depth, self.in_calls = outer

    def _choose_where_to_note(self) -> None:
        records, is_at_any_time = self.records, self.program.is_at_any_time
        is_own = self.frame.scope.source is records.source
        self.in_calls = None if not is_own else records.called if is_at_any_time else records.ran

    @contextmanager
    def in_place_of(self, frame: Frame) -> Iterator[None]:
        """For code with a scope of its own that is no call: a class's body, a comprehension."""
        outer, self.frames[-1], self.frame = self.frame, frame, frame
        try:
            yield
        finally:
            self.frames[-1] = self.frame = outer
            outer.picks += frame.picks

    @contextmanager
    def recording(self, records: Records) -> Iterator[None]:
        outer, self.records = (self.records, self.in_calls), records
        self._choose_where_to_note()
        try:
            yield
        finally:
            self.records, self.in_calls = outer

    def quietly(self) -> AbstractContextManager[None]:
        """For work whose mistakes are reported from elsewhere."""
        return self.recording(Records(None))

    @contextmanager
    def catching_errors(self, catches: bool) -> Iterator[None]:
        self.catching += catches
        try:
            yield
        finally:
            self.catching -= catches

    @contextmanager
    def at_any_time(self) -> Iterator[None]:
        outer, self.program.is_at_any_time = self.program.is_at_any_time, True
        try:
            yield
        finally:
            self.program.is_at_any_time = outer

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """All that happens inside is undone, but to the objects that are made there."""
        mark, facts, time = len(self.trail), self.facts, next(CLOCK)
        try:
            with suppress(PathEnds):
                yield
        finally:
            self.trail[mark:] = [entry for entry in self.trail[mark:] if entry[0].born < time]
            self.undo(mark)
            self.facts = facts

    @contextmanager
    def from_the_start(self) -> Iterator[None]:
        """For work with limits of its own, which is broken off when it is past them."""
        summarising, facts, self.steps = self.summarising, self.facts, 0
        try:
            with EFFORT.afresh(self.program.failures):
                yield
        except (Exhausted, RecursionError):
            self.summarising, self.facts = summarising, facts
            self.program.failures += 1

    @contextmanager
    def heading_for(self, end: Junction) -> Iterator[Junction]:
        """For a loop or its body, to whose end a path may jump."""
        detours = self.frame.detours
        detours.append(end)
        try:
            with suppress(PathEnds):
                yield end
        finally:
            detours.pop()

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """For trips of a loop that may not be made. If none gets through, none was made."""
        start = Junction(self)
        start.may_be_skipped, is_through = True, False
        with self.heading_for(start):
            yield
            is_through = True
        if not is_through:
            self.undo(start.mark)
        if not is_through or (self.frame.exit is not None and self.frame.exit.arrivals):
            self.facts = start.facts

    def clean_up(self, loops: int = 0) -> None:
        """Leave each `try` and `with` that is inside so many of this call's loops."""
        frame, outer = self.frame, self.frame.cleanups
        try:
            for at in (at for at in reversed(range(len(outer))) if outer[at][0] >= loops):
                frame.cleanups = outer[:at]
                outer[at][1]()
        finally:
            frame.cleanups = outer

    # Changes

    def write(self, target: Mutable, key: Hashable, value: Value) -> None:
        if target.aliases is not None:  # Any one of them may be what changes.
            EFFORT.spend(len(target.aliases))
            for alias in [*target.aliases]:
                self.trail.append((alias, key, old := alias.cells.get(key, MISSING)))
                _store(alias, key, either(old, value))
            return
        self.trail.append((target, key, target.cells.get(key, MISSING)))
        if value is MISSING:
            _store(target, key, value)
        else:
            target.cells[key] = value

    def before(self, mark: int) -> dict[Cell, Value]:
        """What each cell that has been written since the mark held at that time."""
        EFFORT.spend((len(self.trail) - mark) // 32)
        entries = reversed(self.trail[mark:])
        return {(x, key): old for x, key, old in entries if not x.is_over}

    def undo(self, mark: int) -> None:
        while len(self.trail) > mark:
            _store(*self.trail.pop())

    # Branches

    def resolved(self, value: Value) -> Value:
        """Without the options that this path has ruled out."""
        while type(value) is Choice:
            truth = self.facts.decide(value.condition)
            if not isinstance(truth, bool):
                break
            value = value.yes if truth else value.no
        return value

    def present(self, value: Value, numbers: bool = True) -> Value:
        """Without the option `None`, where that would be an error that mypy reports."""
        if type(value) is not Choice or type(value := self.resolved(value)) is not Choice:
            return value
        yes, no = self.present(value.yes, numbers), self.present(value.no, numbers)
        for kept, other in (yes, no), (no, yes):
            if other is None or (not numbers and (is_dim(other) or is_float(other))):
                return kept
        return value if yes is value.yes and no is value.no else Choice(value.condition, yes, no)

    def fork(
        self,
        truth: Truth,
        yes: Callable[[], Value],
        no: Callable[[], Value],
        spared: Spared = NEITHER,
    ) -> Value:
        """`yes() if truth else no()`. A spared branch may never run."""
        truth = self.facts.decide(truth)
        if isinstance(truth, bool):
            return yes() if truth else no()
        truth = self.identified(truth)
        junction, faults = Junction(self), self.records.faults
        start, failed = len(faults), []
        for guard, branch in (truth, yes), (negated(truth), no):
            self.facts, count = junction.facts.assuming(guard), len(faults)
            self.path.append(guard)
            try:
                junction.arrive(branch())
                failed.append(len(faults) > count)
            except PathEnds:
                pass
            finally:
                self.path.pop()
                self.undo(junction.mark)
        if sorted(failed) == [False, True] and spared[failed.index(True)]:
            del faults[start:], junction.arrivals[failed.index(True)]
            junction.arrivals[0] = junction.arrivals[0]._replace(facts=junction.facts)
        return junction.close()

    def each(self, values: Sequence[Value], work: Callable[..., Value]) -> Value:
        """`work(*values)`, for each option of those that are choices. Each must fit, unless the
        path rests on another condition too, since the two may depend on each other."""
        if Choice not in map(type, values):
            return work(*values)
        values = [self.resolved(value) for value in values]
        for at, choice in enumerate(values):
            if type(choice) is not Choice:
                continue
            before, after = values[:at], values[at + 1 :]
            if len(self.path) >= _MOST_FORKS:
                one = one_of([x for x in options(choice) if x is not None])
                return self.each([*before, one, *after], work)
            yes, no = ([*before, option, *after] for option in (choice.yes, choice.no))
            is_lenient = self._is_on_a_branch or self._is_by_convention(choice.condition)
            return self.fork(
                choice.condition,
                lambda: self.each(yes, work),  # noqa: B023
                lambda: self.each(no, work),  # noqa: B023
                EITHER if is_lenient else NEITHER,
            )
        return work(*values)

    @property
    def _is_on_a_branch(self) -> bool:
        """What follows an early `return` is the other branch of its `if`."""
        return bool(self.path or (self.frame.exit is not None and self.frame.exit.arrivals))

    def _is_by_convention(self, condition: Condition | None) -> bool:
        """Whether one option may never occur, as a caller's unknown value may never be `None`."""
        test = condition.inner if isinstance(condition, Not) else condition
        is_about_none = isinstance(test, Test) and (test.relation, test.other) == ("is", None)
        return test is None or (is_about_none and self.depth > 0)


class Junction:
    """Where paths meet again: after an `if`, at the end of a call, or of a loop or its body."""

    def __init__(self, machine: Machine, keeps_choices: bool = True) -> None:
        self._machine, self._keeps_choices = machine, keeps_choices
        self.mark, self.facts = len(machine.trail), machine.facts
        self._forks, self._time = len(machine.path), next(CLOCK)
        self.arrivals: list[Arrival] = []
        self._only: Value = MISSING
        self.may_be_skipped = False  # The loop that ends here may make no such trip.

    @property
    def is_reached(self) -> bool:
        return bool(self.arrivals) or self._only is not MISSING

    def arrive(self, value: Value = None) -> None:
        m = self._machine
        # A path that has jumped to the end of a loop further in is left out of `m.path`.
        is_whole = True
        for end in m.frame.detours:
            is_whole &= not (end._time > self._time and (end.arrivals or end.may_be_skipped))
        if is_whole and not self.arrivals and len(m.path) == self._forks:
            self._only = value  # No other path is left, so the state can stay as it is.
            return
        changes = {(x, key): x.cells.get(key, MISSING) for x, key in m.before(self.mark)}
        guard = all_of(m.path[self._forks :]) if self._keeps_choices and is_whole else None
        self.arrivals.append(Arrival(guard, value, changes, m.facts, next(CLOCK)))

    def close(self) -> Value:
        """Go on from the merged state, with the merged value."""
        m, arrivals = self._machine, self.arrivals
        if self._only is not MISSING:
            return self._only
        if not arrivals:
            raise PathEnds
        m.undo(self.mark)
        m.facts = arrivals[0].facts if len(arrivals) == 1 else self.facts
        pending = []
        for target, key in dict.fromkeys(cell for arrival in arrivals for cell in arrival.changes):
            old = target.cells.get(key, MISSING)
            states = [(x.guard, x.changes.get((target, key), old)) for x in arrivals]
            if target.born > self._time:  # Some paths have never had this object.
                pairs = zip(states, arrivals, strict=True)
                states = [s for s, x in pairs if x.time > target.born and s[1] is not MISSING]
                # A join looks into objects, so the new ones must be whole again before any.
                m.write(target, key, states[-1][1] if states else MISSING)
                states = states if len(states) > 1 else []
            pending += [(target, key, states)] if states else []
        for target, key, states in sorted(pending, key=lambda entry: -entry[0].born):
            m.write(target, key, _merged(states))
        return _merged([(arrival.guard, arrival.value) for arrival in arrivals])


def _merged(states: list[tuple[Truth, Value]]) -> Value:
    value = states[-1][1]
    for guard, earlier in reversed(states[:-1]):
        value = chosen(guard if isinstance(guard, Condition) else None, earlier, value)
    return value


def _store(target: Mutable, key: Hashable, value: Value) -> None:
    if value is MISSING:
        target.cells.pop(key, None)
    else:
        target.cells[key] = value
