"""What a definition's check has read of its run, in a form that can be compared with another run.

A check reaches the run's objects only through a few tables, such as a module's names. So it is
enough to note each entry that it looks up there, with all that can be reached from that entry.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from itertools import chain
from typing import Any, Final, NamedTuple, TypeAlias

from ..._analysis.sources import Source
from ..._analysis.values.objects import MISSING, Class, Function, Mutable, Scope, Value
from ..._analysis.values.tensors import Static, in_full
from ..._shapes.interning import Interned

Entry: TypeAlias = tuple[Hashable, Hashable]
"""A table's name, and a key of that table."""
Object: TypeAlias = Class | Function | Mutable

_ALL_KEYS: Final = object()
_CLOCK_TIMES: Final = ("born", "edited")


class Watched(MutableMapping[Any, Value]):
    """It stands in for a table, and tells of each entry before that is read or written."""

    def __init__(
        self, name: Hashable, table: dict[Any, Value], tell: Callable[[Entry], None]
    ) -> None:
        self._name, self._table, self._tell = name, table, tell

    def get(self, key: Hashable, default: Value = None) -> Value:
        self._tell((self._name, key))
        return self._table.get(key, default)

    def __contains__(self, key: Hashable) -> bool:
        return self.get(key, MISSING) is not MISSING

    def __getitem__(self, key: Hashable) -> Value:
        self._tell((self._name, key))
        return self._table[key]

    def __setitem__(self, key: Hashable, value: Value) -> None:
        self._tell((self._name, key))
        self._table[key] = value

    def __delitem__(self, key: Hashable) -> None:
        self._tell((self._name, key))
        del self._table[key]

    def __iter__(self) -> Iterator[Hashable]:
        self._tell((self._name, _ALL_KEYS))
        return iter(self._table)

    def __len__(self) -> int:
        self._tell((self._name, _ALL_KEYS))
        return len(self._table)


class _Outline(NamedTuple):
    """Of some values, down to the objects in them."""

    key: list[object]
    objects: list[Object]


@cache
def _field_names(kind: Any) -> tuple[str, ...] | None:
    """`None` for a kind whose `==` tells all."""
    has_parts = not issubclass(kind, Interned) and is_dataclass(kind)
    return tuple(x.name for x in fields(kind)) if has_parts else None


def _outline(values: Iterable[Value]) -> _Outline:
    """A value of a kind that is not known here stands for itself. If it belongs to its run, it
    equals nothing in another."""
    key: list[object] = []
    objects: list[Object] = []
    pending = list(values)
    kind: Any
    for value in pending:
        key.append(kind := type(value))
        if kind is tuple or kind is list:
            key.append(len(value))
            pending += value
        elif kind is dict:
            key.append(len(value))
            pending += chain(*value.items())
        elif (names := _field_names(kind)) is None and not isinstance(value, Mutable):
            if kind is partial:
                pending += value.func, value.args, value.keywords
            elif kind is not ast.Pass:  # Each run makes its own, where it has no node.
                key.append(frozenset(value) if kind is set else value)
        elif isinstance(value, Static):
            key.append(in_full(value))
        elif kind is Source:
            key.append(value.path)
        elif kind is Scope and type(value.node) is ast.Module:
            key.append(value.source.module)  # Its tables are watched.
        elif kind in (Class, Function) and value.scope.source.is_library:
            key.append(value)
        elif kind in (Class, Function) or names is None:
            objects.append(value)
        else:
            pending += [getattr(value, name) for name in names]
    return _Outline(key, objects)


def _state(x: Object) -> list[Value]:
    if isinstance(x, Mutable):
        return [value for name, value in vars(x).items() if name not in _CLOCK_TIMES]
    return [getattr(x, field.name) for field in fields(x)]


class Tables:
    """Those of one run, by names that mean the same in any run."""

    def __init__(self) -> None:
        self.by_name: dict[Hashable, dict[Any, Value]] = {}
        self._defined: dict[Object, tuple[list[Value], _Outline]] = {}

    def value_at(self, entry: Entry) -> Value:
        table = self.by_name[entry[0]]
        return list(table) if entry[1] is _ALL_KEYS else table.get(entry[1], MISSING)

    def outline_of(self, x: Object) -> _Outline:
        """A check changes no list or table of a class for good, so those are outlined once."""
        state = _state(x)
        if isinstance(x, Mutable) and getattr(x, "owner", None) is None:
            return _outline(state)
        if x not in self._defined or self._defined[x][0] != state:
            self._defined[x] = state, _outline(state)
        return self._defined[x][1]


class Dependencies:
    """`key` is equal in two runs if the roots and the entries hold the same, at any depth."""

    def __init__(
        self, tables: Tables, roots: Iterable[Value], entries: Iterable[Entry] = ()
    ) -> None:
        self.key: list[object] = []
        self.entries: dict[Entry, None] = {}
        self.objects: dict[Object, int] = {}
        self._tables = tables
        self._describe(roots)
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if entry not in self.entries:
            self.entries[entry] = None
            value = self._tables.value_at(entry)
            if value is MISSING:
                self.key.append(None)
            else:
                self._describe([value])

    def _describe(self, values: Iterable[Value]) -> None:
        """Objects are numbered, so that one that is met twice differs from two that are alike."""
        pending, numbers = [_outline(values)], self.objects
        for key, objects in pending:
            for x in objects:
                if x not in numbers:
                    numbers[x] = len(numbers)
                    pending.append(self._tables.outline_of(x))
            self.key += key, [numbers[x] for x in objects]
