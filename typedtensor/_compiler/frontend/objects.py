"""The register of what a recorded call has found, as it was before the call."""

from __future__ import annotations

import builtins
import copy
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from types import ModuleType
from typing import Any, Final

import numpy as np

from ..._tensor.core import Core
from .authors import Author, author_of_module
from .numbers import FLOATS, MATH, Numbers
from .places import (
    CONTAINERS,
    ENTRY,
    IN_CLASS,
    INDEX,
    MISSING,
    OWN_DICT,
    TARGET,
    Access,
    Kind,
    Known,
    Place,
    Site,
    contents,
    kind_of,
)
from .sizes import Shapes
from .substitutes import BY_NAME, length

_BULK: Final = 64


@dataclass
class Habits:
    """What the recordings of one function have shown of its numbers, by their names."""

    seen: dict[tuple[str, int], Any] = field(default_factory=dict)
    """First values, by name and by how many of that name their recording had found before."""
    varying: set[str] = field(default_factory=set)
    rigid: set[str] = field(default_factory=set)
    """The integers whose values Python needs, so that a stand-in gains nothing."""
    shapes: Shapes = field(default_factory=Shapes)
    takes_stand_ins: bool = True
    only_calls_math: bool = True
    """Whether it never keeps or compares a function of `math`, which would show a substitute."""
    has_symbols: bool = False
    """Whether the caller has made some axes symbols itself, as an export does."""


class Objects:
    """Each object is entered once, and each place once, before code that names it has run."""

    def __init__(self, numbers: Numbers, habits: Habits, on_new: Callable[[Known], None]) -> None:
        self.known: dict[int, Known] = {}
        self.reads: list[Place] = []
        """In order, so that a place comes after the one that holds its holder."""
        self.site = Site("", 0)
        self.arguments: list[Known] = []
        self.stored: set[Any] = set()
        """The names and constant keys that some code assigns."""
        self._namesakes: dict[str, Iterator[int]] = defaultdict(count)
        self._defers_math = habits.takes_stand_ins and habits.only_calls_math
        self._numbers, self._habits, self._on_new = numbers, habits, on_new

    def all(self) -> list[Known]:
        return list(dict.fromkeys(self.known.values()))

    def enter(self, value: Any, label: str, origin: Place | None = None) -> Known | None:
        """The record of an object, or `None` for an atom."""
        if (known := self.known.get(id(value))) is not None:
            return known
        if (kind := kind_of(value)) is Kind.ATOM:
            return None
        kind = Kind.QUIET if value is sys.modules else kind
        known = self.known[id(value)] = Known(value, kind, label, self.site, origin)
        if kind in CONTAINERS:
            known.before = contents(value)
        elif kind is Kind.GENERATOR:
            known.before = state_of(value)
        elif kind is Kind.MODULE and value.__name__ == "numpy.random":
            self.enter(sys.modules["numpy.random.mtrand"]._rand, label)
        self._on_new(known)
        return known

    def place(self, holder: Known, access: Access, key: Any, label: str) -> Place:
        if (place := holder.places.get((access, key))) is None:
            value = holder.before[key] if access is INDEX else access.get(holder.value, key)
            place = Place(holder, access, key, label, self.site, value, value)
            holder.places[access, key] = place
            if access.put is not None and holder.kind is not Kind.TUPLE and not holder.appended:
                self._substitute(place)
        return place

    def read(self, place: Place) -> Known | None:
        if not place.read:
            place.read = True
            self.reads.append(place)
            place.target = self.enter(place.before, place.label, place)
        return place.target

    def number(self, label: str, produce: Callable[[], Any]) -> Any:
        """A number of the library's, such as a learning rate, for the user's code."""
        holder = self.known[id(produce)] = Known(produce, Kind.OPAQUE, label, self.site)
        place = self.place(holder, TARGET, None, label)
        if self._habits.takes_stand_ins and label not in self._habits.rigid:
            place.given = self._numbers.source(place.before, label)
        self.read(place)
        return place.given

    def shows_substitute(self) -> bool:
        """Whether the code may have told one for a function of `math` from the real one."""
        found = filter(None, (self.known.get(id(x)) for x in MATH.values()))
        return any(known.escaped for known in found)

    def _substitute(self, place: Place) -> None:
        value = place.before
        if self._is_live(place, value, place.label):
            place.given = self._numbers.source(value, place.label)
        elif (name := _builtin_at(place)) in BY_NAME:
            place.given = BY_NAME[name]
        elif name == "len" and self._sizes_vary():
            place.given = length
        elif id(value) in MATH and self._defers_math and (known := self.read(place)):
            place.given = MATH[id(value)]
            self.known[id(place.given)] = known
        elif kind_of(value) is Kind.TUPLE and any(live := self._live_items(place)):
            if id(value) in self.known or not (type(value) is tuple or hasattr(value, "_make")):
                return
            parts = self.read(place)
            assert parts is not None
            items = self.items(parts)
            for item, is_live in zip(items, live, strict=False):
                if is_live:
                    item.given = self._numbers.source(item.before, item.label)
            place.given = tuple.__new__(type(value), [x.given for x in items] or value)
            self.known[id(place.given)] = parts
        if place.given is not value:
            place.put(place.given)

    def _sizes_vary(self) -> bool:
        habits = self._habits
        has_varied = bool(habits.shapes.varied or habits.varying)
        return habits.has_symbols or (habits.takes_stand_ins and has_varied)

    def _live_items(self, place: Place) -> list[bool]:
        items = contents(place.before) if tuple.__len__(place.before) <= _BULK else []
        return [self._is_live(place, x, f"{place.label}[{at}]") for at, x in enumerate(items)]

    def _is_live(self, place: Place, value: object, label: str) -> bool:
        """Whether a number is worth a stand-in, or is better built into the plan."""
        habits, holder = self._habits, place.holder
        if not habits.takes_stand_ins or label in habits.rigid:
            return False
        if type(value) in (int, *FLOATS):
            first = habits.seen.setdefault((label, next(self._namesakes[label])), value)
            if first != value:
                habits.varying.add(label)
        is_argument, varies = holder in self.arguments, label in habits.varying
        if type(value) is int:
            counts = value is place.before and type(place.key) is str and place.key in self.stored
            return (varies or (counts and not is_argument)) and _is_users(place)
        # A setting of zero tends to switch something off, which the plan can then leave out.
        return type(value) in FLOATS and (
            is_argument or varies or (value != 0 and _is_users(place))
        )

    def own_dict(self, known: Known) -> Known | None:
        """The dict of an instance's or a module's attributes, if it has one."""
        if not (type(known.value).__dictoffset__ or isinstance(known.value, threading.local)):
            return None
        if known.kind is Kind.MODULE:
            table = self.enter(vars(known.value), known.label)
        else:
            table = self.read(self.place(known, OWN_DICT, None, known.label))
        assert table is not None
        table.owner = table.owner or known
        return table

    def entry(self, table: Known, key: Any) -> Place:
        if table.owner is not None or not table.label:
            label = f"{table.label}.{key}".lstrip(".")
        else:
            label = f"{table.label}[{key!r}]" if type(key) in (str, int) else f"{table.label}[...]"
        return self.place(table, ENTRY, key, label)

    def items(self, known: Known) -> list[Place]:
        """The places of a container's items. Those of a set are its keys, and have none."""
        known.sized = True
        if known.kind is Kind.SET or known.bulk is not None:
            return []
        keys = known.before if known.kind is Kind.DICT else range(len(known.before))
        if len(keys) > _BULK and not known.places:
            values = dict.values(known.value) if known.kind is Kind.DICT else known.before
            if all(kind_of(value) is Kind.ATOM for value in values):
                known.bulk = dict(zip(keys, values, strict=True))
                return []
        if known.kind is Kind.DICT:
            return [self.entry(known, key) for key in keys]
        return [self.place(known, INDEX, i, f"{known.label}[{i}]") for i in keys]

    def keep_array(self, known: Known) -> None:
        value = known.value
        frozen = isinstance(value, np.ndarray) and not value.flags.writeable
        if frozen and (value.base is None or isinstance(value, np.memmap)):
            known.fixed = True
        else:
            known.before = copy.copy(value)


def _builtin_at(place: Place) -> str:
    """The name of the built-in function that the user's code looks for there, if it does."""
    if place.access is not ENTRY or type(place.key) is not str:
        return ""
    names = place.holder.value
    is_free = place.before is MISSING or place.before is vars(builtins).get(place.key)
    if not is_free or not dict.__contains__(names, "__builtins__"):
        return ""
    return place.key if author_of_module(names.get("__name__")) is Author.USER else ""


def _is_users(place: Place) -> bool:
    """Whether the place is the user's, and not a setting of one of our layers or of `math`."""
    holder = (
        place.holder.value if place.access is IN_CLASS else (place.holder.owner or place.holder)
    )
    if isinstance(holder, Known):
        if isinstance(holder.value, ModuleType):
            return author_of_module(holder.value.__name__) is Author.USER
        holder = type(holder.value)
    return author_of_module(holder.__module__) in (Author.USER, Author.STANDARD)


def state_of(generator: Any) -> Any:
    """Of a NumPy generator. One of Python's is caught when it is called."""
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    source = getattr(generator, "bit_generator", generator)
    return source.state if isinstance(source, np.random.BitGenerator) else None


def is_parameter(value: object) -> bool:
    return isinstance(value, Core) and value._cell.is_parameter
