"""When the engine frees cycles."""

from __future__ import annotations

import gc
import sys
from typing import Final

_FEW: Final = 5_000
_MOST_FREEZES: Final = 32
_MOST_YOUNG: Final = 200_000
_MOST_GROWTH: Final = 1.2
_USUAL_BLOCKS: Final = 650_000
"""About what the library's trees and the full caches take. Growth up to there is no garbage."""


class Collector:
    """It takes the place of the automatic collections, which would find a check's objects alive
    several times over. Called once an edit has outdated them, it meets them once, as garbage."""

    def __init__(self) -> None:
        gc.disable()
        gc.freeze()
        self._blocks = _USUAL_BLOCKS  # how many there may well be
        self._young = self._freezes = 0
        self._alive = _USUAL_BLOCKS  # how many the last full collection left

    def __call__(self, is_due: bool) -> None:
        young = gc.get_count()[0]
        if not is_due and young <= _MOST_YOUNG:
            return
        if young > 2 * self._young + _FEW and self._freezes < _MOST_FREEZES:
            gc.freeze()  # A first check has filled the caches, so nearly all of these are alive.
            self._blocks = max(sys.getallocatedblocks(), self._blocks)
            self._freezes += 1
        else:
            gc.collect(0)
        self._young = young
        self._collect_all_if_past(self._blocks)

    def tidy(self) -> None:
        """For when nobody waits. What was frozen may be garbage by now, as a closed file is."""
        self._collect_all_if_past(self._alive)

    def _collect_all_if_past(self, blocks: int) -> None:
        if sys.getallocatedblocks() > _MOST_GROWTH * blocks:
            gc.unfreeze()
            gc.collect()
            self._blocks = self._alive = max(sys.getallocatedblocks(), _USUAL_BLOCKS)
            self._freezes = 0
