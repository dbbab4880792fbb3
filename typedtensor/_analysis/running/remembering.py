"""A call that changed nothing gives the same again, for as long as what it read stays the same.

So the trips of a training loop do not each run the whole model. Arguments are compared by what
they hold, so of a stack of like blocks only the first is run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Set
from functools import partial
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Final, NamedTuple

from ..._shapes.dims import Polynomial, Symbol, symbols_in
from ..values.conditions import Facts
from ..values.joining import same
from ..values.objects import (
    CLOCK,
    DIMS,
    Arguments,
    Choice,
    Class,
    DictValue,
    DTypeValue,
    Function,
    Instance,
    ListValue,
    Mutable,
    Opaque,
    Repeat,
    Value,
    inside,
    is_dim,
    is_vague,
    size_of,
)
from ..values.tensors import Run, Static, in_full
from ..values.trees import copied
from .machine import Read

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_MOST_OBJECTS: Final = 64
"""Past this many, an instance is known by its identity and no longer by what it holds."""
_SHORT_CALL: Final = 100
_CONSTANTS: Final = frozenset((int, float, bool, str, type(None)))
_AS_THEY_ARE: Final = _CONSTANTS | DIMS
_first, _cell, _birth = itemgetter(0), itemgetter(0, 1), attrgetter("born")
_OBJECTS: Final = frozenset((Instance, ListValue, DictValue))
_ALL_CELLS: Final = ("all",)
"""The key of a read of a whole object."""
_PLAIN: Final = (Static, Opaque, DTypeValue, Run, Symbol, str, float, bool, type(None))


class Memory(NamedTuple):
    result: Value
    reads: list[Read]
    facts: Facts
    accepted: list[int]  # the arguments that were of the declared kinds; none in a deeper call
    given: list[Mutable]  # the objects in the arguments, which the result may hold
    time: int  # The objects that are younger are the call's own.
    layers_made: int
    steps: int
    is_vague: bool  # It made layers in a summarised loop, where no integer has a symbol.

    def holds(self, m: Interpreter) -> bool:
        if self.is_vague and not m.summarising:
            return False
        if self.facts is not m.facts and self.facts != m.facts:
            return False
        for x, name, was, absent in self.reads:
            if name is not _ALL_CELLS:
                if not _is_as(was, x.cells.get(name, absent)):
                    return False
            elif list(was) != list(x.cells) or not _is_as((*was.values(),), (*x.cells.values(),)):
                return False
        return True


def _is_as(was: Value, now: Value) -> bool:
    """`same` would pass over what a tensor knows beside its type, such as its order."""
    if was is now or type(was) is not type(now):
        return was is now
    if type(was) is tuple:
        return len(was) == len(now) and all(map(_is_as, was, now))
    return in_full(was) == in_full(now) if type(was) is Static else bool(was == now)


def of_long_calls(memories: dict[Hashable, Memory]) -> dict[Hashable, Memory]:
    """The top level's that a definition's check gets. With fewer it depends on less."""
    return {key: memory for key, memory in memories.items() if memory.steps > _SHORT_CALL}


class _TooMany(Exception):
    pass


def _key(values: Collection[Value], opened: dict[Mutable, int], kinds_to_open: Set[type]) -> object:
    """It is equal for values with which any function does the same. So it has their kinds too,
    since `1` equals `True`. The objects that it looks into are numbered in `opened`."""
    key: list[object] = [*map(type, values)]
    for value in values:
        kind = type(value)
        if kind in _AS_THEY_ARE:
            key.append(value)
        elif kind is tuple:
            are_sizes = DIMS.issuperset(map(type, value))
            key.append(value if are_sizes else _key(value, opened, kinds_to_open))
        elif kind in kinds_to_open:
            if (count := len(opened)) > _MOST_OBJECTS:
                raise _TooMany
            if (number := opened.setdefault(value, count)) < count:
                key.append(number)
            else:
                traits = (value.cls, value.is_exact) if kind is Instance else _traits(value)
                held = _key(value.cells.values(), opened, kinds_to_open)
                key.append((traits, *value.cells, held))
        elif kind is Static:
            key.append(in_full(value))
        elif kind is Repeat:
            key.append((_key(value.items, opened, kinds_to_open), value.count))
        elif kind is Choice:
            key.append((value.condition, _key((value.yes, value.no), opened, kinds_to_open)))
        else:
            key.append(value)
    return tuple(key)


def _traits(holder: ListValue | DictValue) -> object:
    return getattr(holder, "is_iterator", None), holder.declared and holder.declared[0]


def _described(values: tuple[Value, ...]) -> tuple[object, dict[Mutable, int]] | None:
    for kinds_to_open in _OBJECTS, _OBJECTS - {Instance}:
        opened: dict[Mutable, int] = {}
        try:
            return _key(values, opened, kinds_to_open), opened
        except _TooMany:
            pass
    return None


def are_alike(values: tuple[Value, ...]) -> bool:
    """Whether they are one value, or records that hold the same."""
    first = values[0]
    if all(same(first, other) for other in values):
        return True
    if type(first) is not Instance or not (first.cls.is_dataclass or first.cls.is_named_tuple):
        return False
    keys = (found and found[0] for found in (_described((value,)) for value in values))
    return (key := next(keys)) is not None and all(key == other for other in keys)


def _is_lasting(result: Value, time: int, is_new: Callable[[Symbol], bool]) -> bool:
    """Whether it holds no closure and no symbol that the call has made. The next call's unknown
    size may be another."""
    pending, opened, sizes = [result], set(), set()
    for value in pending:
        kind = type(value)
        if kind in _CONSTANTS:
            continue
        if kind in _OBJECTS:
            if value.born > time and value not in opened:
                opened.add(value)
                pending += value.cells.values()
        elif kind is Static:
            sizes.update(value.shape)
        elif kind is tuple:
            pending += value
        elif (parts := inside(value)) is not None:
            pending += parts
        elif kind is Function or kind is Class:
            if value.scope.born > time:
                return False
        elif is_dim(value) or is_vague(value):
            sizes.add(size_of(value))
        elif not isinstance(value, _PLAIN):
            return False
    return not any(
        is_new(x) for size in sizes if type(size) is Polynomial for x in symbols_in(size)
    )


def recalled(
    m: Interpreter, callee: Hashable, arguments: Arguments, work: Callable[[], Value]
) -> Value:
    values = (*arguments.positional, *arguments.named.values())
    if not (found := _described(values)):
        return work()
    (known, given), memories, outer = found, m.records.memories, m.reads
    key = callee, known, not m.depth, arguments.is_open, *arguments.named
    if outer is not None:
        outer += [(x, _ALL_CELLS, x.cells.copy(), None) for x in given if x not in m.given]
    if (memory := memories.get(key)) is not None and memory.holds(m):
        m.frame.accepted += [values[at] for at in memory.accepted]
        m.layers_made += memory.layers_made
        if outer is not None:
            outer += memory.reads
        return copied(memory.result, dict(zip(memory.given, given, strict=True)), since=memory.time)
    mark, time, facts, count = len(m.trail), next(CLOCK), m.facts, len(m.records.faults)
    made, unused, integers = m.layers_made, len(m.records.layers), len(m.program.integers)
    steps, outer_given, m.given = m.steps, m.given, given
    reads = m.reads = []
    try:
        result = work()
    finally:
        m.reads, m.given = outer, outer_given
        last = dict(zip(map(_cell, reads), reads, strict=True)).values()
        reads = [x for x in last if x[0].born < time and x[0] not in given]
        if outer is not None:
            outer += reads
    is_pure = min(map(_birth, map(_first, m.trail[mark:])), default=time) >= time
    is_pure = is_pure and (facts is m.facts or facts == m.facts)
    is_pure = is_pure and count == len(m.records.faults) and len(m.records.layers) <= unused
    if is_pure and _is_lasting(result, time, partial(m.program.integers.is_since, integers)):
        ids = set(map(id, m.frame.accepted))
        accepted = [at for at, x in enumerate(values) if id(x) in ids]
        kept = copied(result, {}, since=time)
        made, steps = m.layers_made - made, m.steps - steps
        is_vague = bool(m.summarising and made)
        memories[key] = Memory(
            kept, reads, facts, accepted, list(given), time, made, steps, is_vague
        )
        del m.trail[mark:]
    return result
