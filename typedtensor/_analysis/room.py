"""Sparing a long, deeply recursive run two costs that CPython would add to it."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Final, TypeVar

T = TypeVar("T")

_STACK_WORDS: Final = 1 << 16


def with_room(work: Callable[[], T]) -> T:
    """What a run makes stays alive until it ends, so the collector would look at it in vain."""
    collects = gc.isenabled()
    gc.disable()
    try:
        return _in_a_large_frame(work)
    finally:
        if collects:
            gc.enable()


def _in_a_large_frame(work: Callable[[], T]) -> T:
    """CPython keeps frames in blocks of 16 kB, and maps and unmaps one each time that the calls
    cross its edge. A large frame gets a block of twice its size, and its callees use the rest."""
    return work()


_in_a_large_frame.__code__ = _in_a_large_frame.__code__.replace(co_stacksize=_STACK_WORDS)
