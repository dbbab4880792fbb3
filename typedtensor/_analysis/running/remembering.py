"""A call that changed nothing gives the same again, for as long as what it read stays the same.

So the trips of a training loop do not each run the whole model.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..values.conditions import Facts
from ..values.joining import same
from ..values.objects import (
    CLOCK,
    Arguments,
    Function,
    Instance,
    Mutable,
    Opaque,
    Value,
    inside,
    is_dim,
)
from ..values.tensors import Static
from .machine import Read

if TYPE_CHECKING:
    from ..interpreter import Interpreter


class Memory(NamedTuple):
    result: Value
    reads: list[Read]
    facts: Facts
    accepted: list[int]  # the places of the arguments that were of the declared kinds

    def holds(self, m: Interpreter) -> bool:
        cells = ((x.cells.get(name, absent), was) for x, name, was, absent in self.reads)
        return self.facts == m.facts and all(same(*pair) for pair in cells)


def _key(value: Value) -> object:
    """`None` for a value that is not worth telling apart."""
    if type(value) is tuple:
        parts = tuple(map(_key, value))
        return None if None in parts else parts
    if type(value) is Static:
        return value, value.merged
    is_plain = isinstance(value, Instance | Opaque | Function | str | float | bool | None)
    return (type(value), value) if is_plain or is_dim(value) else None


def _is_lasting(value: Value, time: int) -> bool:
    """Whether it holds no object that the call has made."""
    if (parts := inside(value)) is not None:
        return all(_is_lasting(part, time) for part in parts)
    if isinstance(value, Function | Mutable):
        return (value.scope if isinstance(value, Function) else value).born < time
    return _key(value) is not None


def recalled(
    m: Interpreter, function: Function, arguments: Arguments, work: Callable[[], Value]
) -> Value:
    values = (*arguments.positional, *arguments.named.values())
    if function.name == "__init__" or arguments.is_open or (known := _key(values)) is None:
        return work()
    key = function, known, tuple(arguments.named)
    memories, outer = m.records.memories, m.reads
    if (memory := memories.get(key)) is not None and memory.holds(m):
        m.frame.accepted += [values[at] for at in memory.accepted]
        if outer is not None:
            outer += memory.reads
        return memory.result
    mark, time, facts, count = len(m.trail), next(CLOCK), m.facts, len(m.records.faults)
    reads = m.reads = []
    try:
        result = work()
    finally:
        m.reads = outer
        reads = list({(x[0], x[1]): x for x in reads if x[0].born < time}.values())
        if outer is not None:
            outer += reads
    is_pure = all(target.born > time for target, _, _ in m.trail[mark:]) and facts == m.facts
    if is_pure and count == len(m.records.faults) and _is_lasting(result, time):
        accepted = [at for at, x in enumerate(values) if any(x is y for y in m.frame.accepted)]
        memories[key] = Memory(result, reads, facts, accepted)
        del m.trail[mark:]
    return result
