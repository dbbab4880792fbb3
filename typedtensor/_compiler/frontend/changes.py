"""What a recorded call changed in the objects that it found, and how to take that back."""

from __future__ import annotations

import copy
import operator
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from .objects import Objects, state_of
from .places import (
    CONTENTS,
    ENTRY,
    INDEX,
    MEMBER,
    MISSING,
    Kind,
    Known,
    Place,
    base_of,
    contents,
    refill,
)


class Assigned(NamedTuple):
    place: Place
    value: Any


class Extended(NamedTuple):
    container: Known
    items: list[Any]


class Refilled(NamedTuple):
    container: Known
    items: list[Any]
    """For a dict, pairs."""


class Overwritten(NamedTuple):
    array: Known
    elements: Any


Change = Assigned | Extended | Refilled | Overwritten


def same_elements(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return bool(a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes())
    return bool(a == b)


def overwrite(array: Any, elements: Any) -> None:
    array[... if isinstance(array, np.ndarray) else slice(None)] = elements


def _identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


class Changes:
    """Finds the changes, and puts everything back as it was. The plan then makes them again."""

    def __init__(self, objects: Objects) -> None:
        self.made: list[Change] = []
        self.drawn: list[Known] = []
        """The NumPy generators that have moved on."""
        self.unseen: list[Known] = []
        """The containers that were changed by code that was not followed."""
        self._stored = objects.stored
        for known in objects.all():
            if known in objects.arguments:
                continue
            if known.kind is Kind.LIST or known.kind is Kind.SET:
                self._sequence(known)
            elif known.kind is Kind.DICT and (known.sized or known.whole):
                self._dict(known)
            elif known.kind is Kind.ARRAY and known.before is not None:
                if not same_elements(known.value, known.before):
                    self.made.append(Overwritten(known, copy.copy(known.value)))
            elif known.kind is Kind.GENERATOR and _moved(state_of(known.value), known.before):
                self.drawn.append(known)
            for place in _in_order(known):
                if place.access.put is not None and place.access is not INDEX:
                    self._place(place)
        for change in self.made:  # Only now, since arrays may overlap.
            if isinstance(change, Overwritten):
                overwrite(change.array.value, change.array.before)

    def _place(self, place: Place) -> None:
        value = place.get()
        if value is not place.given:
            name = place.key
            if place.access is MEMBER:
                name = place.label if name is CONTENTS else name.__name__
            holder = place.holder
            ours = name in self._stored or holder.whole or holder.opened or place.before is MISSING
            if not ours:  # Another thread did it, and the guard on it will fail.
                return
            self.made.append(Assigned(place, value))
        if value is not place.before:
            place.put(place.before)

    def _sequence(self, known: Known) -> None:
        now, given = contents(known.value), list(known.before)
        for (access, index), place in known.places.items():
            if access is INDEX:
                given[index] = place.given
        if known.kind is Kind.SET and set(now) == set(given):
            return
        if isinstance(known.value, deque) and known.appended and not known.whole:
            self.made.append(Extended(known, now[-known.appended :]))
        elif known.kind is Kind.SET or not _identical(now[: len(given)], given):
            self.made.append(Refilled(known, now))
            is_read = known.sized and len(known.places) == len(known.before)
            self.unseen += [known] * (not (known.whole or known.bulk or is_read))
        elif len(now) > len(given):
            self.made.append(Extended(known, now[len(given) :]))
        if not _identical(now, known.before):
            refill(known.value, known.before)

    def _dict(self, known: Known) -> None:
        table, keys = known.value, contents(known.value)
        if known.bulk is not None:
            now, before = list(base_of(table).items(table)), list(known.bulk.items())
            values = [value for _, value in now]
            if keys != known.before or not _identical(values, list(known.bulk.values())):
                self.made.append(Refilled(known, now))
                refill(table, before)
            return
        old = set(known.before)
        if known.whole and keys[: len(known.before)] != known.before and known.owner is None:
            self.made.append(Refilled(known, list(base_of(table).items(table))))
            places = [known.places[ENTRY, key] for key in known.before]
            refill(table, [(place.key, place.given) for place in places])
            return
        for key in keys:
            if key not in old:
                blank = Place(known, ENTRY, key, known.label, known.site, MISSING, MISSING)
                known.places.setdefault((ENTRY, key), blank)


def _in_order(known: Known) -> list[Place]:
    """The places, with a dict's new keys last and in the order in which they came."""
    places = list(known.places.values())
    if known.kind is Kind.DICT and sum(place.before is MISSING for place in places) > 1:
        order = {key: at for at, key in enumerate(contents(known.value))}
        places.sort(key=lambda place: order.get(place.key, -1) if place.before is MISSING else -1)
    return places


def _moved(now: Any, before: Any) -> bool:
    if isinstance(now, dict):
        return any(_moved(now[key], before[key]) for key in now)
    return not np.array_equal(now, before)
