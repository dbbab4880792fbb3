"""The user's Python that a plan does not run when the plain call would.

A branch or a loop's step is recorded whether or not it is taken. A hook, a schedule or an op of
the user's runs with the program, before the function's own changes are made.
"""

from __future__ import annotations

import gc
import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import CodeType, MethodType
from typing import Any, Final

import numpy as np

from .authors import is_users
from .changes import Assigned, Change
from .numbers import same
from .objects import Objects
from .places import (
    CONTENTS,
    INDEX,
    MEMBER,
    Kind,
    Known,
    Place,
    Site,
    attributes,
    contents,
    kind_of,
    member,
)
from .reach import Chain, Reach, Uses, is_users_callable, names_in, uses_of
from .refusals import EARLY, STAGED, Refusals
from .retained import retained

_COPIED: Final = (Kind.LIST, Kind.SET, Kind.ARRAY)
_CALLING: Final = (Kind.METHOD, Kind.PARTIAL, Kind.OBJECT)


@contextmanager
def unchanged(
    op: str, functions: Sequence[object], objects: Objects, refusals: Refusals, site: Site
) -> Iterator[None]:
    """Refuse a change to what the call has found, or to what it has made and the functions hold."""
    made = [x for x in retained(functions, objects.known) if id(x) not in objects.known]
    before = {id(holder): _held(holder) for holder in made}
    copies = {known: _copy(known, known.value) for known in filter(_is_copied, objects.all())}
    values = {place: place.get() for place in _places(objects)}
    yield
    changed = [x.label for x in _places(objects) if not _is(x.get(), values.get(x, x.given))]
    given = {id(x.given): x.before for known in objects.all() for x in known.places.values()}
    for known in filter(_is_copied, objects.all()):
        now, then = _copy(known, known.value), copies.get(known, _copy(known, known.before))
        if not _are(*([given.get(id(x), x) for x in items] for items in (now, then))):
            changed.append(known.label)
    changed += [
        _variable(x, [*functions, *made]) for x in made if not _are(_held(x), before[id(x)])
    ]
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


def _is_copied(known: Known) -> bool:
    """Whether it may change in a way that none of its places shows."""
    is_listed = known.kind is Kind.DICT and known.sized and bool(known.label)
    return known.before is not None and (is_listed or known.kind in _COPIED)


def _copy(known: Known, value: Any) -> list[Any]:
    return contents(value) if known.kind is Kind.DICT else _held(value)


def _held(holder: Any) -> list[Any]:
    match kind_of(holder):
        case Kind.CELL:
            return [member(holder, CONTENTS)]
        case Kind.DICT:
            return [*holder, *dict.values(holder)]
        case Kind.LIST | Kind.SET:
            return contents(holder)
        case Kind.ARRAY:
            return [np.asarray(holder).tobytes()]
        case Kind.OBJECT if type(holder).__dictoffset__:
            return _held(attributes(holder))
        case Kind.OBJECT:
            return gc.get_referents(holder)
    return []


def _are(now: list[Any], then: list[Any]) -> bool:
    return len(now) == len(then) and all(map(_is, now, then))


def _is(a: object, b: object) -> bool:
    return a is b or (type(a) in (int, float, str, bytes) and same(a, b))


def need_apart(
    held: Iterable[object], changes: list[Change], reach: Reach, refusals: Refusals
) -> None:
    """Refuse what the function changes and a callback of the plan may read, or the reverse."""
    changed = [x.place if isinstance(x, Assigned) else x[0].origin for x in changes]
    for callback in filter(is_users_callable, held):
        used = _uses(callback)
        chains = [chain for uses in used for chain in uses.chains]
        names = {x.root for x in chains if x.scope != "local"}
        names |= {step.key for chain in chains for step in chain.steps}
        names.update(*(uses.loose for uses in used))
        stored = set[Any]().union(*(uses.stored for uses in used)) & reach.names_used()
        grown = {x.steps[-2].key if x.steps[1:] else x.root for x in chains if _appends(x)}
        shared = [place for place in changed if place and _name(place) in names]
        for place in reach.objects.reads if stored or grown else ():
            is_counted = place.target and place.target.sized and _name(place) in grown
            shared += [place] * bool(is_counted or _name(place) in stored)
        if shared:
            name = getattr(callback, "__name__", type(callback).__name__)
            refusals.refuse(EARLY, f"`{shared[0].label}` with `{name}`", shared[0].site)


def _appends(chain: Chain) -> bool:
    return bool(chain.steps) and chain.steps[-1].key in ("append", "extend", "add")


def _name(place: Place) -> Any:
    if place.access is MEMBER:
        return place.label if place.key is CONTENTS else place.key.__name__
    return place.key


def _uses(callback: object) -> list[Uses]:
    """Those of the user's code that a call of it may run, as far as names tell."""
    found: dict[CodeType, Uses] = {}
    objects, names, size = {id(callback): callback}, {"__call__"}, 0
    while size != (size := len(objects) + len(names)):
        for value in list(objects.values()):
            parts = _parts(value, names, found)
            objects |= {id(x): x for x in parts if is_users(x) or kind_of(x) in _CALLING}
        for uses in found.values():
            names.update(uses.loose, *(names_in(chain.steps) for chain in uses.chains))
    return list(found.values())


def _parts(value: Any, names: set[str], found: dict[CodeType, Uses]) -> list[Any]:
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if not is_users(value):
        members = [inspect.getattr_static(value, name, None) for name in names]
        return [x.fget if isinstance(x, property) else x for x in members]
    parts = [member(cell, CONTENTS) for cell in value.__closure__ or ()]
    for code in (codes := [value.__code__]):
        codes += [x for x in code.co_consts if isinstance(x, CodeType)]
        found[code] = uses_of(code)
        parts += [value.__globals__.get(x.root) for x in found[code].chains if x.scope == "global"]
    return parts
