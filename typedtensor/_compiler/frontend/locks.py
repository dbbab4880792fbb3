"""The locks by which compiled calls take turns. A forked child finds all of them free."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypeAlias, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from ..._tensor.cell import Cell

Lock: TypeAlias = Any
T = TypeVar("T")

_ALL: Final[WeakSet[Lock]] = WeakSet()
_BY_CELL: Final[WeakKeyDictionary[Cell, Lock]] = WeakKeyDictionary()


def new_lock() -> Lock:
    _ALL.add(lock := threading.RLock())
    return lock


RECORDING: Final = new_lock()
"""A recording changes the objects that it finds for a while, so there is one at a time."""


def locks_of(cells: Iterable[Cell]) -> list[Lock]:
    """What a plan must hold to write to these cells. Any other plan that does shares one."""
    fresh = new_lock()
    with RECORDING:
        return sorted({_BY_CELL.setdefault(cell, fresh) for cell in cells}, key=id)


def holding(locks: Sequence[Lock], function: Callable[..., T], *args: Any) -> T:
    if not locks:
        return function(*args)
    with locks[0]:
        return holding(locks[1:], function, *args) if len(locks) > 1 else function(*args)


def _free_all() -> None:
    for lock in _ALL:
        if not lock._is_owned():
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
