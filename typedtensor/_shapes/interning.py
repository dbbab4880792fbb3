"""Values of which equal ones are one object, so that hashing and comparing them costs nothing."""

from __future__ import annotations

from functools import lru_cache
from threading import RLock
from typing import Any, Final
from weakref import WeakValueDictionary

_ALIVE: Final[WeakValueDictionary[tuple[object, ...], object]] = WeakValueDictionary()
_LOCK: Final = RLock()


def _only_one(cls: type, *positional: Any, **named: Any) -> Any:
    new = type.__call__(cls, *positional, **named)
    with _LOCK:
        return _ALIVE.setdefault((cls, *vars(new).values()), new)


class _Interning(type):
    __call__ = lru_cache(maxsize=4096)(_only_one)


class Interned(metaclass=_Interning):
    """The base of a dataclass that is `frozen`, has `eq=False`, and has fields that hash."""

    __match_args__: tuple[str, ...]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)
