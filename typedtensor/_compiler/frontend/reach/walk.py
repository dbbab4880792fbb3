"""Going from object to object, as a chain or a loose name would."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any, Final

from ..authors import Author, author_of_module, is_users
from ..numbers import MATH
from ..objects import Objects
from ..places import (
    CONTAINERS,
    IN_CLASS,
    LEVEL,
    MEMBER,
    PART,
    Kind,
    Known,
    Place,
    Site,
    is_changeable,
)
from ..refusals import RECAST, Refusals
from .bytecode import End, Step, names_in
from .insides import Insides
from .structure import is_structure

_WITHOUT_ATTRIBUTES: Final = (Kind.TENSOR, Kind.GRADIENTS, Kind.QUIET, Kind.CELL, Kind.GENERATOR)
_PARTS: Final = {
    Kind.FUNCTION: ("__defaults__", "__kwdefaults__", "__closure__", "__globals__"),
    Kind.OBJECT: ("__class__",),
}


class Walk:
    """An object *escapes* when code uses it other than by a step of a chain. From then on any
    loose name may be an attribute of it, and any of its items may be used."""

    def __init__(self, objects: Objects, refusals: Refusals) -> None:
        self.objects, self._refusals = objects, refusals
        self.stored = objects.stored
        self.probed: set[Any] = set()
        self.catches = False
        """Whether some code handles an `AttributeError`, so that a missing name matters."""
        self._insides = Insides(self, refusals)
        self._loose: dict[str, Site] = {}
        self._beyond: dict[Any, set[str]] = defaultdict(set)
        """The names that come after each name in some chain. They are loose if it is assigned."""
        self._escaped: list[Known] = []
        self._pending: list[Known] = []
        self._reflects = False

    def note(self, root: str | None, steps: Sequence[Step]) -> None:
        """A chain is followed as things were. Past what is assigned, it may lead elsewhere."""
        for at, key in enumerate([root, *(step.key for step in steps[:-1])]):
            if key in self.stored or (at and steps[at - 1].kind != "attribute"):
                self.loosen(names_in(steps[at:]))
            elif key is not None:
                self._beyond[key].update(names_in(steps[at:]))

    def store(self, keys: Iterable[Any]) -> None:
        for key in set(keys) - self.stored:
            self.stored.add(key)
            self.loosen([*self._beyond.pop(key, ()), *[key] * (key in self._loose)], again=True)

    def loosen(self, names: Iterable[str], again: bool = False) -> None:
        for name in names:
            if name not in self._loose or again:
                self._loose[name] = self.objects.site
                for known in list(self._escaped):
                    self.attribute(known, name, (), End.USE, loose=True)

    def reflect(self) -> None:
        """Any attribute of anything that has escaped may be used."""
        if not self._reflects:
            self._reflects = True
            for known in list(self._escaped):
                if known.kind is not Kind.MODULE:
                    self.open(known)

    def through(self, place: Place, steps: Sequence[Step], end: End, argument: Any = None) -> None:
        if not steps and end is End.STORE:
            return
        if (known := self.objects.read(place)) is not None:
            self.follow(known, steps, end, argument)
        else:
            self.loosen(names_in(steps))

    def follow(self, known: Known, steps: Sequence[Step], end: End, argument: Any = None) -> None:
        builtin = known.kind in CONTAINERS and not is_changeable(type(known.value))
        if not steps:
            return self._end(known, end, builtin)
        (kind, key), rest = steps[0], steps[1:]
        is_dict = builtin and known.kind is Kind.DICT
        if is_dict and (kind == "item" or (key == "get" and not rest and argument is not None)):
            self.through(self.objects.entry(known, key if kind == "item" else argument), rest, end)
            self._insides.factory(known)
        elif kind == "unpacked" and type(known.value) not in (list, tuple):
            self.escape(known)
        elif builtin and kind != "attribute" and (rest or end is not End.STORE):
            places = self.objects.items(known)
            # No item moves unless the list escapes, but a list may grow without that.
            if type(known.value) in (list, tuple) and type(key) is int and key >= 0:
                places = places if key in self.stored else places[key : key + 1]
            for place in places:
                self.through(place, rest, end, argument)
            self._insides.keys(known)
        elif builtin and known.kind is Kind.LIST and key == "append":
            pass  # It relies on nothing, and what is added shows at the end.
        elif type(known.value) is list and key == "extend":
            pass
        elif builtin or kind != "attribute":
            self.escape(known)
        else:
            self.attribute(known, key, rest, end, argument)

    def _end(self, known: Known, end: End, builtin: bool) -> None:
        is_idle = (end is End.PASSED and builtin) or (
            end is End.GROWN and type(known.value) is list
        )
        if id(known.value) in MATH:
            self.escape(None if end is End.CALLED else known)
        elif end is End.SIZE and builtin:
            known.sized = True
        elif end is End.OPEN or (end is End.VALUE and isinstance(known.value, SimpleNamespace)):
            self.open(known)
        elif end is not End.LOOK and not is_idle:
            self.escape(known)
            for place in self.objects.items(known) if builtin and end is End.VALUE else ():
                if isinstance(place.before, SimpleNamespace):
                    self.through(place, (), end)

    def attribute(
        self,
        known: Known,
        name: str,
        rest: Sequence[Step],
        end: End,
        argument: Any = None,
        loose: bool = False,
    ) -> None:
        """Go on from each place where Python would look for the attribute."""
        value, objects = known.value, self.objects
        if known.kind is Kind.QUIET and not loose:
            self._of_quiet(known, name)
        if known.kind in _WITHOUT_ATTRIBUTES or (loose and name.startswith("__")):
            return
        if known.kind is Kind.LIBRARY and not loose and name[0] != "_":
            self._of_wrapped(known, name, rest, end)
        if name == "__class__" and not rest and end is End.STORE:
            self._refusals.refuse(RECAST, known.label, objects.site)
        if name == "__dict__":
            self.open(known)
        elif name in _PARTS.get(known.kind, ()) and not loose:
            self.through(objects.place(known, PART, name, f"{known.label}.{name}"), rest, end)
        cls = value if known.kind is Kind.CLASS else type(value)
        table = None if known.kind is Kind.CLASS else objects.own_dict(known)
        if known.kind is Kind.MODULE and not loose:
            with suppress(Exception):  # A package may import its parts when they are first used.
                getattr(value, name)
        bases = [*cls.__mro__, *filter(_is_users_class, type(cls).__mro__ if cls is value else ())]
        holders = [base for base in bases if name in vars(base)]
        is_own = table is not None and name in table.value
        found = vars(holders[0])[name] if holders else None
        asked = self.catches or name in self.probed or is_users(getattr(cls, "__getattr__", 0))
        if loose and not (holders or is_own or asked):
            if name in self.stored:  # It is not read, but may be about to be assigned.
                self._expect(known, table, name)
            return
        is_ours = type(found) is FunctionType and not is_users(found)
        if is_ours and not is_own and name[0] == "_" and name[1:2] != "_":
            return self.escape(known)
        if table is not None and not (name == "__call__" and end is End.LOOK):
            self.through(objects.entry(table, name), rest, end, argument)
        if is_own and not holders:
            return
        self.loosen(names_in(rest))
        for at, base in enumerate(bases):
            shadows = not holders or at < bases.index(holders[0])
            may_change = base is cls or _is_users_class(base)
            if is_changeable(base) and (base in holders or (shadows and may_change)):
                self._in_class(known, base, name, rest, end)
                if is_ours and base in holders:  # No `super()` of the user's leads further.
                    break
        is_method = type(found) is FunctionType and found.__code__.co_argcount > 0
        is_field = is_own or type(found) is MemberDescriptorType or end is End.STORE
        if known.kind not in (Kind.OBJECT, Kind.MODULE) or not (is_method or is_field):
            self.escape(known)

    def _of_quiet(self, known: Known, name: str) -> None:
        """What a logger or a progress bar does is not followed, but what it is asked for is."""
        objects, label = self.objects, f"{known.label}.{name}"
        if isinstance(known.value, logging.Logger) and name in (
            "isEnabledFor",
            "getEffectiveLevel",
        ):
            objects.read(objects.place(known, LEVEL, None, f"{known.label}.level"))
        elif isinstance(getattr(known.value, "__dict__", {}).get(name), int | float | str):
            objects.read(objects.place(known, PART, name, label))

    def _of_wrapped(self, known: Known, name: str, rest: Sequence[Step], end: End) -> None:
        """A compiled module passes its attributes on."""
        wrapped = getattr(known.value, "__dict__", {}).get("__wrapped__")
        if inner := self.objects.enter(wrapped, known.label):
            inner.fixed = True
            self.attribute(inner, name, rest, end)

    def _expect(self, known: Known, table: Known | None, name: str) -> None:
        if table is not None:
            self.objects.entry(table, name)
        elif known.kind is Kind.CLASS and is_changeable(known.value):
            self.objects.place(known, IN_CLASS, name, f"{known.value.__name__}.{name}")

    def _in_class(self, known: Known, cls: type, name: str, rest: Sequence[Step], end: End) -> None:
        objects = self.objects
        holder = objects.enter(cls, cls.__name__)
        assert holder is not None
        place = objects.place(holder, IN_CLASS, name, f"{cls.__name__}.{name}")
        found = place.before
        if type(found) is MemberDescriptorType and known.kind is not Kind.CLASS:
            place = objects.place(known, MEMBER, found, f"{known.label}.{name}")
        elif isinstance(found, staticmethod | classmethod):
            objects.enter(found.__func__, place.label)
            self.escape(objects.enter(known.value if known.kind is Kind.CLASS else cls, ""))
        self.through(place, rest, end)

    def escape(self, known: Known | None) -> None:
        if known is not None and not known.escaped:
            known.escaped = True
            known.site = self.objects.site
            self._pending.append(known)

    def advance(self) -> bool:
        """Follow one object that has escaped, if one is left. A linked list can be long."""
        if not self._pending:
            return False
        known = self._pending.pop()
        self.objects.site = known.site
        self._insides.follow(known)
        has_own = known.kind in (Kind.OBJECT, Kind.MODULE, Kind.CLASS) or is_users(known.value)
        if has_own or is_changeable(type(known.value)):
            self._escaped.append(known)
            for name, site in list(self._loose.items()):
                self.objects.site = site
                self.attribute(known, name, (), End.USE, loose=True)
            if self._reflects and known.kind is not Kind.MODULE:
                self.open(known)
        return True

    def open(self, known: Known) -> None:
        """Follow every attribute."""
        self.escape(known)
        if known.opened or known.kind in (*_WITHOUT_ATTRIBUTES, Kind.LIBRARY, Kind.OPAQUE):
            return
        known.opened = True
        value = known.value
        if known.kind is Kind.MODULE and author_of_module(value.__name__) is not Author.USER:
            return
        if known.kind is not Kind.CLASS and (table := self.objects.own_dict(known)) is not None:
            table.whole = True
            for place in self.objects.items(table):
                if not str(place.key).startswith("__"):
                    self.escape(self.objects.read(place))
        for base in filter(
            _is_users_class, (value if known.kind is Kind.CLASS else type(value)).__mro__
        ):
            for name in list(vars(base)):
                if not name.startswith(("__", "_abc_")):
                    self.attribute(known, name, (), End.USE)

    def search(self, known: Known) -> None:
        """Follow the attributes that hold layers or tensors, and no others."""
        if (table := self.objects.own_dict(known)) is not None and not table.listed:
            table.listed = True
            for name in table.before:
                if is_structure(table.value.get(name)):
                    self.escape(self.objects.read(self.objects.entry(table, name)))


def _is_users_class(cls: type) -> bool:
    return author_of_module(cls.__module__) is Author.USER
