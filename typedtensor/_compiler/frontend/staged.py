"""The user's Python that a plan does not run when the plain call would.

A branch or a loop's step is recorded whether or not it is taken. A hook, a schedule or an op of
the user's runs with the program, before the function's own changes are made.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType
from typing import Any

from .authors import is_users
from .changes import Assigned, Change
from .numbers import same
from .objects import Objects
from .places import CONTENTS, INDEX, MEMBER, Kind, Place, Site, contents, kind_of, member
from .reach import uses_of
from .refusals import EARLY, STAGED, Refusals
from .retained import retained


@contextmanager
def unchanged(
    op: str, functions: Sequence[object], objects: Objects, refusals: Refusals, site: Site
) -> Iterator[None]:
    """Refuse a change to what the call has found, or to what it has made and the functions hold."""
    made = [x for x in retained(functions, objects.known) if id(x) not in objects.known]
    holders = [*made, *(known.value for known in objects.all())]
    before = {id(holder): _held(holder) for holder in holders}
    values = {place: place.get() for place in _places(objects)}
    yield
    changed = [x.label for x in _places(objects) if not _is(x.get(), values.get(x, x.given))]
    for known in objects.all():
        is_list = known.kind is Kind.LIST
        if is_list and len(_held(known.value)) != len(before.get(id(known.value), known.before)):
            changed.append(known.label)
    for holder in made:
        now, then = _held(holder), before[id(holder)]
        if len(now) != len(then) or not all(map(_is, now, then)):
            changed.append(_variable(holder, [*functions, *made]))
    if changed:
        refusals.refuse(STAGED, f"`{changed[0]}` in a function that it gives to `tt.{op}`", site)


def _variable(holder: object, held: list[Any]) -> str:
    """The name by which one of the functions knows a cell or a container."""
    for function in filter(is_users, held):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if cell is holder or member(cell, CONTENTS) is holder:
                return str(name)
    return type(holder).__name__


def _places(objects: Objects) -> list[Place]:
    places = (place for known in objects.all() for place in known.places.values())
    return [place for place in places if place.access.put and place.access is not INDEX]


def _held(holder: Any) -> list[Any]:
    if type(holder) is CellType:
        return [member(holder, CONTENTS)]
    if type(holder) is dict:
        return list(holder.values())
    return contents(holder) if kind_of(holder) is Kind.LIST else []


def _is(a: object, b: object) -> bool:
    return a is b or (type(a) in (int, float, str) and same(a, b))


def need_apart(held: Iterable[object], changes: list[Change], refusals: Refusals) -> None:
    """Refuse a change to a name that one of the functions which the plan holds may read."""
    places = [x.place if isinstance(x, Assigned) else x[0].origin for x in changes]
    for function in filter(is_users, held) if places else ():
        assert isinstance(function, FunctionType)
        names = _names(function)
        for place in places:
            if place is not None and _name(place) in names:
                what = f"`{place.label}`, which is used by `{function.__name__}`"
                refusals.refuse(EARLY, what, place.site)


def _name(place: Place) -> Any:
    if place.access is MEMBER:
        return place.label if place.key is CONTENTS else place.key.__name__
    return place.key


def _names(function: FunctionType) -> set[Any]:
    """Those that it names, or the functions that it calls by a global name."""
    names: set[Any] = set()
    codes = {function.__code__: function.__globals__}
    for code in (left := [function.__code__]):
        uses, table = uses_of(code), codes[code]
        roots = {chain.root for chain in uses.chains if chain.scope != "local"}
        names |= {*roots, *uses.loose, *(x.key for chain in uses.chains for x in chain.steps)}
        more = {x: table for x in code.co_consts if isinstance(x, CodeType)}
        called = filter(is_users, map(table.get, roots))
        more |= {x.__code__: x.__globals__ for x in called if isinstance(x, FunctionType)}
        left += more.keys() - codes.keys()
        codes |= more
    return names
