"""When the engine frees cycles."""

from __future__ import annotations

import gc
import sys
from typing import Final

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
        self._blocks = _USUAL_BLOCKS

    def __call__(self, is_due: bool) -> None:
        if is_due or gc.get_count()[0] > _MOST_YOUNG:
            gc.collect(0)
            if sys.getallocatedblocks() > _MOST_GROWTH * self._blocks:
                gc.collect()
                self._blocks = max(sys.getallocatedblocks(), _USUAL_BLOCKS)
