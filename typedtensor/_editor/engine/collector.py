"""When the engine frees cycles."""

from __future__ import annotations

import gc
import sys
from typing import Final

_MOST_GROWTH: Final = 1.2


class Collector:
    """It takes the place of the automatic collections, which would find a check's objects alive
    several times over. Called between checks, it meets most of them once, as garbage."""

    def __init__(self) -> None:
        gc.disable()
        gc.freeze()
        self._blocks = sys.getallocatedblocks()

    def __call__(self) -> None:
        gc.collect(0)
        if sys.getallocatedblocks() > _MOST_GROWTH * self._blocks:
            gc.collect()
            self._blocks = sys.getallocatedblocks()
