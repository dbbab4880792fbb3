"""Tensors in tuples, lists, dicts and dataclasses, as `scan` and `vmap` take them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Final

from .effort import EFFORT
from .joining import is_fixed
from .objects import (
    ANYTHING,
    CLOCK,
    ITEMS,
    Choice,
    DictValue,
    Instance,
    ListValue,
    Mutable,
    Repeat,
    Value,
    is_vague,
)
from .tensors import Static

_DEEPEST: Final = 8
HOLDERS: Final = frozenset((tuple, Repeat, Choice, Instance, ListValue, DictValue))


def _branches(value: Value) -> list[tuple[str, Value]] | None:
    """Its parts, each with what is written to reach it. `None` for a leaf."""
    if isinstance(value, Instance) and value.cls.is_dataclass:
        return [(f".{name}", x) for name, x in value.cells.items() if isinstance(name, str)]
    items = value.cells[ITEMS] if isinstance(value, ListValue | DictValue) else value
    if not is_fixed(items):
        return None
    if not isinstance(value, DictValue):
        return [(f"[{at}]", item) for at, item in enumerate(items)]
    is_known = all(type(pair) is tuple and isinstance(pair[0], str | int) for pair in items)
    return [(f"[{key!r}]", item) for key, item in items] if is_known else None


def leaves(value: Value, path: str, depth: int = 0) -> dict[str, Value]:
    """By their paths, as in `carry[0].h`."""
    if depth > _DEEPEST or (branches := _branches(value)) is None:
        return {path: value}
    parts = (leaves(part, path + step, depth + 1) for step, part in branches)
    return {name: leaf for part in parts for name, leaf in part.items()}


def tensors_in(value: Value, path: str) -> dict[str, Static]:
    return {name: x for name, x in leaves(value, path).items() if type(x) is Static}


def may_hide_tensors(leaf: Value) -> bool:
    return is_vague(leaf) or isinstance(leaf, tuple | ListValue | DictValue | Choice)


def with_tensors(
    value: Value, path: str, change: Callable[[str, Static], Value], depth: int = 0
) -> Value:
    """A copy with each tensor changed. What may hide one becomes unknown."""
    if depth > _DEEPEST or (branches := _branches(value)) is None:
        if type(value) is Static:
            return change(path, value)
        return ANYTHING if may_hide_tensors(value) else value
    return _rebuilt(
        value, [with_tensors(x, path + step, change, depth + 1) for step, x in branches]
    )


def _rebuilt(value: Value, parts: Sequence[Value]) -> Value:
    if isinstance(value, Instance):
        twin, rest = Instance(value.cls, value.made, value.is_exact), iter(parts)
        twin.cells = dict(_fields(value, rest))
        return twin
    if isinstance(value, DictValue):
        return DictValue(tuple(zip((key for key, _ in value.cells[ITEMS]), parts, strict=True)))
    return ListValue(tuple(parts)) if isinstance(value, ListValue) else tuple(parts)


def _fields(record: Instance, parts: Iterator[Value]) -> Iterator[tuple[str, Value]]:
    """The class's variables are left out, since the sizes may have changed."""
    return ((name, next(parts)) for name in record.cells if isinstance(name, str))


def copied(
    value: Value, copies: dict[Mutable, Mutable], is_deep: bool = True, since: int = -1
) -> Value:
    """With a twin for each object that was made after the time `since`."""
    kind = type(value)
    if kind is tuple:
        if HOLDERS.isdisjoint(map(type, value)):
            return value
        parts = [copied(x, copies, is_deep, since) if type(x) in HOLDERS else x for x in value]
        return tuple(parts)
    if kind is Repeat:
        return Repeat(copied(value.items, copies, is_deep, since), value.count)
    if kind is Choice:
        return Choice(value.condition, *copied((value.yes, value.no), copies, is_deep, since))
    if kind not in HOLDERS:
        return value
    if value.born < since:
        return copies.get(value, value)
    if kind is Instance and "enum.Enum" in value.cls.ancestors:
        return value
    if value not in copies:
        EFFORT.spend(1)
        twin = copies[value] = object.__new__(kind)
        vars(twin).update(vars(value), born=next(CLOCK), aliases=None)
        twin.cells = cells = value.cells.copy()
        for key, part in cells.items() if is_deep else ():
            if type(part) in HOLDERS:
                cells[key] = copied(part, copies, is_deep, since)
    return copies[value]
