"""What code can get from an object that has escaped, other than its attributes."""

from __future__ import annotations

import gc
import io
import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from enum import Enum
from types import MethodType, MethodWrapperType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..authors import Author, author_of, is_users
from ..places import (
    BEHIND_PROXY,
    CACHED,
    CURRENT,
    PART,
    TARGET,
    Kind,
    Known,
    cache_entries,
    kind_of,
)
from ..refusals import HIDDEN, ITERATOR, Refusals, hides_state, name_of, reason_against
from .bytecode import End
from .structure import is_users_callable

if TYPE_CHECKING:
    from .walk import Walk


class Insides:
    def __init__(self, walk: Walk, refusals: Refusals) -> None:
        self._walk, self._objects, self._refusals = walk, walk.objects, refusals

    def follow(self, known: Known) -> None:
        value, walk, objects = known.value, self._walk, self._objects
        match known.kind:
            case Kind.TUPLE | Kind.LIST | Kind.DICT | Kind.SET:
                known.whole = True
                for place in objects.items(known):
                    walk.escape(objects.read(place))
                self.keys(known)
            case Kind.OBJECT if callable(value):
                walk.attribute(known, "__call__", (), End.LOOK)
            case Kind.ARRAY:
                objects.keep_array(known)
                if isinstance(value, np.ndarray) and value.dtype == object:
                    self._adopt(known, value.flat)
            case Kind.ITERATOR:
                self._refusals.refuse(ITERATOR, known.label, known.site)
            case Kind.METHOD if type(value.__self__) is list and value.__name__ == "append":
                objects.read(objects.place(known, PART, "__self__", known.label))
            case Kind.METHOD if not isinstance(value.__self__, ModuleType | None):
                self._parts(known, "__self__", *["__func__"] * (type(value) is MethodType))
            case Kind.PARTIAL:
                self._parts(known, "func", "args", "keywords")
                # No hook is told when one built-in function calls another.
                if type(value.func) is type(print) and (reason := reason_against(value.func)):
                    self._refusals.refuse(reason, name_of(value.func), known.site)
            case Kind.FUNCTION if not is_users(value):
                self._adopt(known, gc.get_referents(*value.__closure__ or ()), is_users_callable)
            case Kind.LIBRARY if isinstance(value, Enum):
                self._adopt(known, [value._value_])
            case Kind.LIBRARY:
                held = getattr(value, "__dict__", {}).values()
                self._adopt(known, held, _is_handed_on)
                listed = [x for items in held if type(items) in (list, tuple) for x in items]
                self._adopt(known, listed, lambda x: kind_of(x) is Kind.ARRAY)
            case Kind.OPAQUE:
                self._opaque(known)

    def _opaque(self, known: Known) -> None:
        value, walk, objects = known.value, self._walk, self._objects
        if type(value) in weakref.ProxyTypes:
            walk.through(objects.place(known, BEHIND_PROXY, None, known.label), (), End.OPEN)
        elif isinstance(value, weakref.ref):
            walk.escape(objects.read(objects.place(known, TARGET, None, f"{known.label}()")))
        elif isinstance(value, MethodWrapperType):
            if author_of(known.site.file) is Author.USER:  # Python numbers its threads with one.
                self._parts(known, "__self__")
        elif isinstance(value, memoryview):
            self._parts(known, "obj")
        elif isinstance(value, frozenset):
            self._adopt(known, value)
        elif isinstance(value, ContextVar):
            walk.escape(objects.read(objects.place(known, CURRENT, None, known.label)))
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            walk.reflect()
        elif isinstance(value, io.IOBase):
            if not value.closed and value.readable() and not value.writable():
                self._refusals.refuse(ITERATOR, known.label, known.site)
        elif hides_state(value):
            self._refusals.refuse(HIDDEN, known.label, known.site)
        elif type(value) is CACHED:
            self._adopt(known, cache_entries(value)[1::2], lambda x: kind_of(x) is not Kind.OPAQUE)
        else:  # such as a view of a dict
            self._adopt(known, gc.get_referents(value), _is_storage)

    def keys(self, known: Known) -> None:
        if known.kind in (Kind.DICT, Kind.SET):
            self._adopt(known, known.before)
            self.factory(known)

    def factory(self, known: Known) -> None:
        if isinstance(known.value, defaultdict):
            self._parts(known, "default_factory")

    def _parts(self, known: Known, *names: str) -> None:
        for name in names:
            label = known.label.rpartition(".")[0] if name == "__self__" else ""
            place = self._objects.place(known, PART, name, label or f"{known.label}.{name}")
            self._walk.escape(self._objects.read(place))

    def _adopt(
        self, holder: Known, values: Iterable[Any], wanted: Callable[[Any], bool] = lambda _: True
    ) -> None:
        """Take what a holder keeps out of sight to be the same at each call."""
        for value in list(filter(wanted, values)):
            if (known := self._objects.enter(value, holder.label)) is not None:
                known.fixed = True
                self._walk.escape(known)


def _is_storage(value: Any) -> bool:
    return kind_of(value) in (Kind.DICT, Kind.LIST, Kind.ARRAY)


def _is_handed_on(value: Any) -> bool:
    """Whether one of our objects may give this attribute to the recording, or call it."""
    return kind_of(value) in (Kind.TENSOR, Kind.GENERATOR, Kind.ARRAY) or is_users_callable(value)
