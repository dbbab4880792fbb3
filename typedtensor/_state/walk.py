"""The one walk of a model's contents, which training, casting, saving and copying all use."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from types import MethodType
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np

from .._errors import VarStoreError
from .._tensor.core import Core
from . import reach
from .reach import Part

if TYPE_CHECKING:
    from .places import Place

STREAMS: Final = (np.random.Generator, np.random.RandomState, random.Random)
_LEAVES: Final = (Core, *STREAMS)
_SCALARS: Final = frozenset([int, float, bool, str, bytes, type(None)])


class Branch:
    """Something that holds variables under names: a module or a store."""

    _places: Mapping[str, Place] = {}

    def _children(self) -> Iterable[tuple[str, object]]:
        raise NotImplementedError


class Route(IntEnum):
    """The least direct step on the way to something."""

    DIRECT = 0
    """Attributes of modules, lists, tuples and dicts: all that checkpoint format 1 holds."""
    HELD = 1
    """Other objects, wrappers and closures."""
    CLASS = 2
    """The body of a module's class."""
    SHARED = 3
    """A global, or the closure of `forward`. A copy of the model cannot have its own."""


class Found(NamedTuple):
    """A branch, a tensor or a random stream. `owner` is the nearest branch above it."""

    name: str
    item: Any
    route: Route = Route.DIRECT
    owner: Branch | None = None
    local: str = ""
    """Its name within the owner."""

    def inner(self, name: str, item: object, route: Route = Route.DIRECT) -> Found:
        owner, local = (self.item, "") if isinstance(self.item, Branch) else self[3:]
        return Found(join(self.name, name), item, max(self.route, route), owner, join(local, name))


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def children(node: object) -> Iterable[tuple[str, object]]:
    """What a branch, a list, a tuple or a mapping holds directly."""
    if isinstance(node, Branch):
        return node._children()
    if isinstance(node, list | tuple):
        return ((str(index), item) for index, item in enumerate(node))
    if isinstance(node, Mapping):
        return (
            (str(index if _is_state(key) else key), item)
            for index, (key, item) in enumerate(node.items())
        )
    return ()


def _is_state(key: object) -> bool:
    """The text of a layer or a tensor is no name: it is long, and it changes."""
    if type(key) is str:
        return False
    return any(map(_is_state, key)) if isinstance(key, tuple) else isinstance(key, Branch | Core)


def contents(root: object, *, deep: bool = True) -> list[Found]:
    """All that `root` holds or computes with, and itself. Without `deep`, no other branch opens."""
    return Walk(root, deep).run()


def held_directly(node: object, path: str = "", above: object = None) -> list[Found]:
    """The first half of `contents`, which is quick. It does not go back to `above`."""
    walk = Walk(node, deep=True)
    walk.visit(Found(path, node), (id(above),), only_new=False)
    return walk.found


class Walk:
    """What is held directly comes first, under each of its names.

    What is reached in any other way gets a name only if it has none yet. So a closure over a layer
    that is also an attribute changes no checkpoint.
    """

    def __init__(self, root: object, deep: bool) -> None:
        self.root, self.deep = root, deep
        self.found: list[Found] = []
        self.opened: list[Found] = []
        """The branches, functions and other objects that were looked into."""
        self._keyed: list[Found] = []
        self._seen: dict[object, object] = {}  # The values keep their ids from being used again.
        self._waiting: deque[tuple[Found, tuple[int, ...]]] = deque()

    def run(self) -> list[Found]:
        self.visit(Found("", self.root), (), only_new=False)
        while self._waiting:
            at, above = self._waiting.popleft()
            self.opened.append(at)
            owner = at.item if isinstance(at.item, Branch) else at.owner
            for (name, value, shared), route in _indirect(at.item, owner):
                if type(value) in _SCALARS or _key(value) in self._seen:
                    continue
                if not (isinstance(value, Branch) and _holds(value, owner)):
                    self.visit(at.inner(name, value, Route.SHARED if shared else route), above)
        for at in (*self.opened, *self._keyed):
            self._need_named(at)
        return self.found

    def visit(self, at: Found, above: tuple[int, ...], only_new: bool = True) -> None:
        """A reference back to something further up is not followed."""
        node, key = at.item, _key(at.item)
        is_new = key not in self._seen
        if id(node) in above or (only_new and not is_new):
            return
        self._seen[key] = node
        if isinstance(node, _LEAVES):
            self.found.append(at)
            return
        above = (*above, id(node))
        if isinstance(node, Branch):
            self.found.append(at)
            if not self.deep and node is not self.root:
                return
            only_new = False
        elif at.route is Route.SHARED and not isinstance(node, list | tuple | dict):
            self._waiting.append((at, above))  # Another mapping may stand for a file.
            return
        if is_new and type(node) not in (list, tuple, dict):
            self._waiting.append((at, above))
        elif type(node) is dict and not _SCALARS.issuperset(map(type, node)):
            self._keyed.append(at)
        for name, child in children(node):
            if type(child) not in _SCALARS:
                self.visit(at.inner(name, child), above, only_new)

    def _need_named(self, at: Found) -> None:
        # A hook or a global may keep its notes by layer, for several models.
        if at.route is Route.SHARED or (isinstance(at.item, dict) and at.route is Route.HELD):
            return
        for item in reach.unnamed(at.item):
            if not isinstance(item, Branch | Core) or id(item) in self._seen:
                continue
            if any(isinstance(x.item, Core) and x.item._cell.is_parameter for x in contents(item)):
                raise VarStoreError(
                    f"`{at.name}` has parameters in a set, an iterator or a dict's keys, which "
                    "give no names to save them under; keep them in a list, or as a dict's values"
                )


def _key(node: object) -> object:
    """Each look at a method makes a new object."""
    return (id(node.__func__), id(node.__self__)) if isinstance(node, MethodType) else id(node)


def _indirect(node: object, owner: Branch | None) -> Iterator[tuple[Part, Route]]:
    if isinstance(node, Branch):
        if not reach.is_ours(type(node)):
            yield from _in_class(node)
        return
    if isinstance(node, MethodType) and isinstance(node.__self__, Branch):
        yield Part("", node.__self__), Route.HELD
    is_record = reach.is_record(node)
    if is_record and callable(node):
        yield Part("", MethodType(type(node).__call__, node)), Route.HELD
    # An object that holds the module, such as its trainer, is no part of it.
    if not (is_record and any(_holds(x, owner) for x in reach.fields(node).values())):
        yield from ((part, Route.HELD) for part in reach.parts(node))


def _in_class(branch: Branch) -> Iterator[tuple[Part, Route]]:
    yield from ((Part(*pair), Route.HELD) for pair in reach.slots(branch).items())
    yield from ((Part(*pair), Route.CLASS) for pair in reach.class_fields(branch).items())
    for name in ("forward", "__call__"):
        yield from ((Part(name, method), Route.SHARED) for method in reach.methods(branch, name))


def _holds(node: object, branch: Branch | None) -> bool:
    if branch is None or not isinstance(node, Branch):
        return False
    return any(found.item is branch for found in held_directly(node))
