"""The objects that were there before a recorded call, and the places in them that hold values."""

from __future__ import annotations

import array
import gc
import io
import random
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, lru_cache, partial
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Final, NamedTuple

import numpy as np

from ..._shapes.varying import Size
from ..._tensor.autodiff.gradients import Gradients
from ..._tensor.core import Core
from .authors import Author, author_of_code, author_of_module, our_author
from .numbers import StandIn

MISSING: Final[Any] = object()
"""What a place holds when it holds nothing."""

HEAP_TYPE: Final = 1 << 9
IMMUTABLE_TYPE: Final = 1 << 8


class Kind(Enum):
    ATOM = auto()  # immutable, and compared by value
    TENSOR = auto()
    GRADIENTS = auto()
    TUPLE = auto()
    LIST = auto()  # or a deque
    DICT = auto()
    SET = auto()
    ARRAY = auto()
    CELL = auto()
    FUNCTION = auto()
    METHOD = auto()
    PARTIAL = auto()
    CLASS = auto()
    MODULE = auto()
    OBJECT = auto()  # all its state is in attributes
    LIBRARY = auto()  # ours, such as an optimizer, which guards its own state
    GENERATOR = auto()  # of random numbers
    ITERATOR = auto()
    QUIET = auto()  # a logger or the like
    OPAQUE = auto()


CONTAINERS: Final = (Kind.TUPLE, Kind.LIST, Kind.DICT, Kind.SET)
CACHED: Final = type(cache(print))

_ATOMS: Final = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_KINDS: Final[list[tuple[Any, Kind]]] = [
    (Core, Kind.TENSOR),
    (Gradients, Kind.GRADIENTS),
    ((*_ATOMS, type(None), type(...), PurePath, StandIn, Size), Kind.ATOM),
    (tuple, Kind.TUPLE),
    ((list, deque), Kind.LIST),
    (dict, Kind.DICT),
    (set, Kind.SET),
    ((np.ndarray, bytearray, array.array), Kind.ARRAY),
    (CellType, Kind.CELL),
    (FunctionType, Kind.FUNCTION),
    ((MethodType, BuiltinFunctionType), Kind.METHOD),
    (partial, Kind.PARTIAL),
    (type, Kind.CLASS),
    (ModuleType, Kind.MODULE),
    (random.Random, Kind.GENERATOR),
    ((io.IOBase, frozenset, *weakref.ProxyTypes), Kind.OPAQUE),
]
_BASES: Final = (list, OrderedDict, dict, deque, tuple, set)
_PLAIN_BASES: Final = {"object", "SimpleNamespace", "Generic", "_local"}
_IN_C: Final = (type(list.append), type(list.__init__))
_VALUE_MODULES: Final = {"datetime", "decimal", "fractions", "re", "uuid"}


def kind_of(value: object) -> Kind:
    return Kind.ATOM if value is MISSING else _kind_of_class(type(value))  # type: ignore[arg-type]


@lru_cache(maxsize=512)
def _kind_of_class(cls: type) -> Kind:
    is_users = author_of_module(cls.__module__) is Author.USER and not issubclass(cls, Enum)
    if is_users and issubclass(cls, _ATOMS) and cls.__dictoffset__:
        return Kind.OPAQUE  # It has attributes too.
    for bases, kind in _KINDS:
        if issubclass(cls, bases):
            return kind
    if cls.__module__ in _VALUE_MODULES:
        return Kind.ATOM
    if cls.__module__.startswith("numpy.random"):
        return Kind.GENERATOR
    if our_author(cls) in (Author.LIBRARY, Author.CARD):
        return Kind.OBJECT if hasattr(cls, "__dataclass_fields__") else Kind.LIBRARY
    if issubclass(cls, Enum):
        return Kind.LIBRARY
    if author_of_module(cls.__module__) is Author.QUIET:
        return Kind.QUIET
    if all(not is_native(base) or base.__name__ in _PLAIN_BASES for base in cls.__mro__):
        return Kind.OPAQUE if cls is object else Kind.OBJECT
    return Kind.ITERATOR if hasattr(cls, "__next__") else Kind.OPAQUE


def cache_entries(function: Any) -> list[Any]:
    """What `functools.cache` or `lru_cache` holds: a key, its result, the next key and so on."""
    held = gc.get_referents(function)
    end = max(at for at, x in enumerate(held) if type(x) is dict and x is not vars(function))
    if function.cache_parameters()["maxsize"] is None:
        return [x for pair in held[end].items() for x in pair]
    return [x for x in held[:end] if type(x) is not type or x.__module__ != "functools"]


def is_native(cls: type) -> bool:
    """Whether its instances may hold more than their attributes show."""
    is_own = (getattr(x, "__objclass__", 0) is cls for x in vars(cls).values() if type(x) in _IN_C)
    return not is_changeable(cls) or any(is_own)


def is_changeable(cls: type) -> bool:
    """Whether attributes can be set on the class, as they can on one written in Python."""
    return cls.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE


class Access(NamedTuple):
    """One way in which an object holds values under keys."""

    get: Callable[[Any, Any], Any]
    put: Callable[[Any, Any, Any], None] | None = None


def _put_entry(table: dict[Any, Any], key: Any, value: Any) -> None:
    base: Any = OrderedDict if isinstance(table, OrderedDict) else dict
    if value is not MISSING:
        base.__setitem__(table, key, value)
    elif dict.__contains__(table, key):
        base.__delitem__(table, key)


def _put_in_class(cls: type, name: str, value: Any) -> None:
    if value is not MISSING:
        type.__setattr__(cls, name, value)
    elif name in vars(cls):
        type.__delattr__(cls, name)


def member(instance: object, descriptor: Any) -> Any:
    """What a slot holds, or a closure's cell."""
    try:
        return descriptor.__get__(instance)
    except (AttributeError, ValueError):
        return MISSING


def _put_member(instance: object, descriptor: Any, value: Any) -> None:
    if value is not MISSING:
        descriptor.__set__(instance, value)
    elif member(instance, descriptor) is not MISSING:
        descriptor.__delete__(instance)


def attributes(instance: object) -> Any:
    """The instance's own dict, without running a `__getattribute__` of the user's."""
    hooked = type(type(instance).__getattribute__) is FunctionType
    return object.__getattribute__(instance, "__dict__") if hooked else instance.__dict__


def base_of(sequence: object) -> Any:
    """The built-in class of a container, whose methods no subclass has changed."""
    cls = type(sequence)
    return cls if cls in _BASES else next(base for base in _BASES if issubclass(cls, base))


def contents(container: Any) -> list[Any]:
    """The items, or for a dict the keys."""
    return list(base_of(container).__iter__(container))


def refill(container: Any, items: list[Any]) -> None:
    """Replace all the items. Those of a dict are pairs."""
    base = base_of(container)
    base.clear(container)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


CONTENTS: Final = vars(CellType)["cell_contents"]
ENTRY: Final = Access(lambda x, k: dict.get(x, k, MISSING), _put_entry)
IN_CLASS: Final = Access(lambda x, k: vars(x).get(k, MISSING), _put_in_class)
MEMBER: Final = Access(member, _put_member)
INDEX: Final = Access(
    lambda x, i: base_of(x).__getitem__(x, i),
    lambda x, i, value: base_of(x).__setitem__(x, i, value),
)
PART: Final = Access(getattr)
OWN_DICT: Final = Access(lambda x, _: attributes(x))
CURRENT: Final = Access(lambda variable, _: variable.get(MISSING))
LEVEL: Final = Access(lambda logger, _: logger.getEffectiveLevel())
TARGET: Final = Access(lambda x, _: x())
BEHIND_PROXY: Final = Access(lambda proxy, _: proxy.__repr__.__self__)


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


def users_site(frame: FrameType) -> Site:
    """The line of the user's that led to this frame."""
    while frame.f_back and author_of_code(frame.f_code, frame.f_globals) is not Author.USER:
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)


@dataclass(eq=False)
class Known:
    """An object that the call did not make. One without an `origin` is the same at each call."""

    value: Any
    kind: Kind
    label: str
    site: Site
    origin: Place | None = None
    places: dict[tuple[Access, Any], Place] = field(default_factory=dict)
    before: Any = None
    """A copy of a container's `contents`, of an array, or of a generator's state."""
    owner: Known | None = None
    """For the dict of an instance or a module, that object."""
    sized: bool = False  # Its length or its keys were relied on.
    whole: bool = False  # Its items were too.
    bulk: dict[Any, Any] | None = None
    """The items of a long container of atoms, which are compared together."""
    escaped: bool = False  # Code that is not followed step by step has had it.
    opened: bool = False  # Any of its attributes may have been used.
    listed: bool = False  # It was searched for layers and variables.
    fixed: bool = False  # Another object that is just like it will not do.
    appended: int = 0


@dataclass(eq=False)
class Place:
    holder: Known
    access: Access
    key: Any
    label: str
    site: Site
    before: Any
    given: Any
    """What the function found there: `before`, or a stand-in."""
    read: bool = False
    target: Known | None = None

    def get(self) -> Any:
        return self.access.get(self.holder.value, self.key)

    def put(self, value: Any) -> None:
        assert self.access.put is not None
        self.access.put(self.holder.value, self.key, value)
