"""Loops. A short one is unrolled; the other trips are run until what is known stops changing."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Final, TypeAlias

from ..._shapes.dims import UNKNOWN, Dim, Unknown, exact_quotient
from ..syntax import attributes_set_in, nodes_under
from ..values.effort import EFFORT
from ..values.joining import any_one, changeable_in, either, is_fixed, joined, same
from ..values.objects import (
    ANYTHING,
    CLOCK,
    ITEMS,
    MISSING,
    Choice,
    Instance,
    ListValue,
    Mutable,
    Repeat,
    Value,
    inside,
    is_dim,
    is_float,
    is_layer,
    is_number,
    is_vague,
    options,
)
from ..values.sequences import (
    ANY_ITEMS,
    LONGEST,
    Items,
    are_sizes,
    length,
    may_be_zero,
    repeated,
    without_runs,
)
from ..values.tensors import Static
from ..values.trees import copied
from . import assigning, remembering, unsettling
from .liveness import carried_by
from .machine import MOST_STEPS, Cell, Junction, PathEnds
from .names import look_up

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Step: TypeAlias = Callable[[Value], object]
Unread: TypeAlias = Callable[[Mutable, Hashable], bool]
"""Whether what a trip leaves in a cell is sure to make no difference to the next."""

UNROLLED_STEPS: Final = 2_000
"""A loop over numbers or data is unrolled for this many expressions, unless it is about layers."""
_PATIENCE: Final = 3
"""What still changes after so many rounds becomes unknown."""
_MOST_ROUNDS: Final = 12
_MANY_TRIPS: Final = 8


def _none_is_unread(target: Mutable, key: Hashable) -> bool:
    return False


def run_through(
    m: Interpreter, source: Value, step: Step, unread: Unread = _none_is_unread
) -> None:
    """`for item in source: step(item)`"""

    def over(option: Value) -> None:
        if isinstance(option, ListValue) and type(items := m.read(option, ITEMS, ())) is Choice:
            m.each([items], lambda items: run_over(m, items, step, unread))
        else:
            run_over(m, seen := m.items(option), step, unread)
            if isinstance(option, ListValue) and _appended(seen, m.contents(option)):
                unsettling.empty(m, option)  # The loop also goes over what it adds.
                run_over(m, m.items(option), step)

    m.each([m.present(source)], over)


def run_over(m: Interpreter, items: Items, step: Step, unread: Unread = _none_is_unread) -> None:
    items = without_runs(items) if type(items) is tuple else ANY_ITEMS
    _allowing_for_no_trip(m, length(items), partial(_trips, m, items, step, unread), items)


def _trips(m: Interpreter, items: Items, step: Step, unread: Unread) -> None:
    first_step, work = m.steps, None
    last_step = first_step
    is_steady = False  # The last trip has left nothing for the next to read.
    for at, item in enumerate(items):
        if type(item) is Repeat:
            trips = partial(_summarise, m, item, step, unread, is_warm=at > 0)
            _allowing_for_no_trip(m, item.count if len(items) > 1 else 1, trips)
            continue
        # A loop that would tire before its end may as well stop after its second trip.
        to_come = (m.steps - last_step) * max(len(items) - at - 3, 0) if at > 1 else 0
        is_tired = m.steps - first_step + to_come > UNROLLED_STEPS and work == m.layer_work
        last_step = m.steps
        is_long = at > 1 and len(items) - at > 2 and (is_tired or m.steps > MOST_STEPS)
        is_long |= is_steady and is_tired
        are_alike = is_steady and remembering.are_alike(items[at:])
        if are_alike or (is_long and all(map(_is_plain, items[at:]))):
            _summarise(
                m, Repeat((any_one(items[at:]),), length(items[at:])), step, unread, is_warm=True
            )
            break
        work = m.layer_work
        EFFORT.spend(2)
        if len(items) - at <= _MANY_TRIPS:
            is_steady = False
            step(item)
        else:
            changes = _one_trip(m, partial(step, item), next(CLOCK))
            is_steady = work == m.layer_work and all(unread(*cell) for cell in changes)


def _is_plain(item: Value) -> bool:
    """Whether it is a number or data, of which one stands for all."""
    if (parts := inside(item)) is not None:
        return all(map(_is_plain, parts))
    return is_dim(item) or is_float(item) or isinstance(item, Static | str)


def _allowing_for_no_trip(
    m: Interpreter, count: Dim, trips: Callable[[], None], items: Items = ()
) -> None:
    """If the count may be zero, sizes that the trips change become unknown. Not so those of the
    layers among the items, which are there only if their trip is made."""
    if not may_be_zero(count):
        return trips()
    mark, time = len(m.trail), next(CLOCK)
    with m.perhaps():
        trips()
    for (target, key), was in m.before(mark).items():
        now = target.cells.get(key, MISSING)
        if target.born > time or same(was, now) or (is_layer(target) and _holds(items, target)):
            continue
        is_a_list = key == ITEMS
        if not (
            _holds_for_no_trip(was, now, count) if is_a_list else _is_taken_to_be_set(was, now)
        ):
            m.write(target, key, either(was, now))


def _holds(value: Value, layer: Mutable, depth: int = 0) -> bool:
    parts = value.cells.values() if is_layer(value) else inside(value) or ()
    return value is layer or (depth < 6 and any(_holds(x, layer, depth + 1) for x in parts))


def _is_taken_to_be_set(was: Value, now: Value) -> bool:
    """The loop is taken to have added its tape, and to have replaced `None` or a sum's zero."""
    if isinstance(was, Static) and isinstance(now, Static):
        return was.shape == now.shape
    is_a_sum = is_number(was) and not all(is_number(x) or is_vague(x) for x in options(now))
    return was is MISSING or was is None or is_a_sum


def _holds_for_no_trip(was: Value, now: Value, count: Dim) -> bool:
    """A list that starts empty is taken to be filled."""
    added = _appended(was, now)
    return was == () or (added is not None and all(_vanishes_with(x, count) for x in added))


def _vanishes_with(item: Value, count: Dim) -> bool:
    if type(item) is not Repeat or isinstance(item.count, Unknown):
        return type(item) is Repeat
    return not isinstance(count, Unknown) and exact_quotient(item.count, count) is not None


def _summarise(
    m: Interpreter, run: Repeat, step: Step, unread: Unread, is_warm: bool = False
) -> None:
    def trip() -> None:
        for item in without_runs(run.items):
            if type(item) is Repeat:
                _allowing_for_no_trip(m, item.count, partial(_summarise, m, item, step, unread))
            else:
                step(item)

    if run.count != 0:
        settle(m, trip, run.count, unread, is_warm)


def settle(
    m: Interpreter,
    trip: Callable[[], object],
    count: Dim = UNKNOWN,
    unread: Unread = _none_is_unread,
    is_warm: bool = False,
) -> None:
    """Run trips until the state after one is covered by the state before it.

    It `is_warm` if the loop's first trip has been run already.
    """
    m.summarising, outer = m.summarising + 1, m.may_be_first
    try:
        start, began = len(m.trail), next(CLOCK)
        added: dict[Mutable, list[Items | None]] = {}
        for number in range(_MOST_ROUNDS):
            time, changes = began if number == 0 else next(CLOCK), None
            mark, m.may_be_first = len(m.trail), not (number or is_warm)
            with m.perhaps() if number else nullcontext():
                changes = _one_trip(m, trip, time)
            if changes is None:
                return  # The loop has ended before this trip, or is left in it.
            for (target, key), (was, now) in changes.items():
                if key == ITEMS and target.born < began:
                    added.setdefault(target, []).append(_appended(was, now))
            are_alike = all(unread(*cell) for cell in changes) and all(
                _each_trip_adds(runs) for runs in added.values()
            )
            if (are_alike and not number) or _is_settled(m, changes, number + is_warm):
                written = {entry[0] for entry in m.trail[mark:]}
                if not any(x.aliases and x.aliases.have_grown(time) for x in written):
                    break
        before = m.before(start)
        for target, runs in added.items():
            has_only_grown = len(runs) == number + 1 and target.edited < began
            if has_only_grown and (items := _each_trip_adds(runs)) is not None:
                m.write(target, ITEMS, before[target, ITEMS] + _rounds(runs, items, count, began))
    finally:
        m.summarising, m.may_be_first = m.summarising - 1, outer


def _one_trip(
    m: Interpreter, trip: Callable[[], object], time: int
) -> dict[Cell, tuple[Value, Value]]:
    mark = len(m.trail)
    EFFORT.spend(2)
    trip()
    pairs = {
        cell: (was, cell[0].cells.get(cell[1], MISSING)) for cell, was in m.before(mark).items()
    }
    return {cell: pair for cell, pair in pairs.items() if cell[0].born < time and not same(*pair)}


def _is_settled(m: Interpreter, changes: dict[Cell, tuple[Value, Value]], number: int) -> bool:
    """The second trip starts from just what the first gave. Later ones start from any trip's."""
    is_settled = True
    for (target, key), (was, now) in changes.items():
        if was is MISSING:
            continue
        if number == 0:
            is_settled = False
            continue
        both = either(was, now)
        if not same(both, was):
            is_settled = False
            if number >= _PATIENCE:
                both = ANY_ITEMS if key == ITEMS else ANYTHING
        m.write(target, key, both)
    return is_settled


def _appended(was: Value, now: Value) -> Items | None:
    is_longer = type(was) is type(now) is tuple and len(now) > len(was)
    return now[len(was) :] if is_longer and all(map(same, was, now)) else None


def _each_trip_adds(runs: list[Items | None]) -> Items | None:
    """What holds of the items that each trip after the first adds to a list."""
    known = [run for run in runs if run is not None and is_fixed(run)]
    if len(known) < len(runs) or len(set(map(len, known))) != 1:
        return None
    return tuple(map(any_one, zip(*(known[1:] or known), strict=True)))


def _rounds(runs: list[Items | None], later: Items, count: Dim, began: int) -> Items:
    first = runs[0] or ()
    covers = all(same(joined(a, b), a) for a, b in zip(later, first, strict=True))
    rest = repeated(later, count if covers else count - 1)
    return (() if covers else first) + _apart(rest, began)


def _apart(items: Items, began: int) -> Items:
    """Each trip has made its own lists and dicts. One in a `Repeat` stands for them all."""
    if is_fixed(items):
        return tuple(x if is_layer(x) else copied(x, {}, since=began) for x in items)
    for made in changeable_in(items):
        if made.born > began:
            made.may_be(made)
    return items


def jump(m: Interpreter, which: int) -> None:
    if m.frame.loops:
        m.clean_up(len(m.frame.loops))
        m.frame.loops[-1][which].arrive()
    raise PathEnds


def _body(m: Interpreter, block: list[ast.stmt], after: Junction) -> None:
    end = Junction(m)
    m.frame.loops.append((after, end))
    try:
        with m.heading_for(end):
            m.run(block)
            end.arrive()
    finally:
        m.frame.loops.pop()
    end.close()


def run_for(m: Interpreter, statement: ast.For) -> None:
    source, after = _source(m, statement), Junction(m, keeps_choices=False)
    if not carried_by(statement).uses_item and are_sizes(source) and len(source) > _MANY_TRIPS:
        source = (UNKNOWN,) * len(source)

    def step(item: Value) -> None:
        if assigning.assign(m, statement.target, item):
            m.vouch(statement)
        _body(m, statement.body, after)

    def unread(target: Mutable, key: Hashable) -> bool:
        scope, names = m.frame.scope, carried_by(statement)
        if target is scope:
            return key not in names.read
        holders = {name for name, value in scope.cells.items() if value is target}
        is_shared = target.aliases is not None or not holders.isdisjoint(names.read)
        return not is_shared and not holders.isdisjoint(names.appended)

    with m.heading_for(after):
        m.frame.node = statement.iter
        for part in _parts(source, carried_by(statement).indexes):
            run_through(m, part, step, unread)
        m.run(statement.orelse)
        after.arrive()
    after.close()


def _source(m: Interpreter, statement: ast.For) -> Value:
    """A generator is run ahead of its loop, so it must not know the sizes that the loop sets."""
    if not (names := attributes_set_in(statement)):
        return m.evaluate(statement.iter)
    used = (look_up(m, x.id) for x in nodes_under(statement.iter) if type(x) is ast.Name)
    owners = [x for x in used if type(x) is Instance and x.cls.has_a_generator]
    held = {(x, name): x.cells.get(name) for x in owners for name in names}
    sizes = {cell: value for cell, value in held.items() if is_dim(value)}
    for cell in sizes:
        m.write(*cell, UNKNOWN)
    source = m.evaluate(statement.iter)
    source = m.items(source) if sizes and type(source) is Instance else source
    for cell, size in sizes.items():
        m.write(*cell, size)
    return source


def _parts(source: Value, indexes: bool) -> list[Value]:
    """The last trip of a `range` is run by itself if its batch may be short, or its index past
    the end. Otherwise it is like the others."""
    count = length(source) if type(source) is tuple else None
    if type(count) is not int or count < 3 or {type(source[0]), type(source[-1])} != {int}:
        return [source]
    if indexes or abs(source[-1] - source[0]) >= count:
        return [source[:-1], source[-1:]]
    is_long = len(source) == 3 and type(source[1]) is Repeat and source[1].items == (UNKNOWN,)
    return [(source[0], Repeat((UNKNOWN,), count - 1)) if is_long else source]


def run_while(m: Interpreter, statement: ast.While) -> None:
    after, first_step = Junction(m, keeps_choices=False), m.steps

    def leave() -> None:
        m.run(statement.orelse)
        after.arrive()
        raise PathEnds

    def trip() -> None:
        m.fork(m.condition(statement.test), lambda: _body(m, statement.body, after), leave)

    with m.heading_for(after):
        for _ in range(LONGEST):
            work, mark = m.layer_work, len(m.trail)
            trip()
            is_tired = m.steps - first_step > UNROLLED_STEPS and work == m.layer_work
            if after.is_reached or is_tired or len(m.trail) == mark:
                break
        settle(m, trip, is_warm=True)
        if not after.is_reached and m.frame.yielded is not None and m.frame.exit is not None:
            m.frame.exit.arrive()  # An endless generator.
        else:
            trip()
    after.close()
