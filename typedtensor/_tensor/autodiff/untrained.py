"""Results of layers that did not train, because their input had history but no tape.

`dropout(positions(tt.arange(t)))` cannot know whether it is part of a training step. So it does
nothing, and its result is cut: if that later meets a tape, the step is refused.
"""

from __future__ import annotations

from typing import TypeVar

from ..._ops.arithmetic import Identity
from ..cell import CUT
from ..core import Core, apply
from .history import Leaf

X = TypeVar("X", bound=Core)


class _Skipped(Leaf):
    """What such a result has lost, for the error to name."""

    __slots__ = ("_text",)

    def __init__(self, parameter: Leaf, layer: str) -> None:
        self.cell, self.name = parameter.cell, parameter.name
        self.is_parameter = self.trains = True
        self._text = f"{parameter} through {layer}, which trains only on an input with a tape,"

    def __str__(self) -> str:
        return self._text


def untrained(x: X, layer: str) -> X:
    """`x`, which `layer` has treated as in inference since it owns no tape."""
    history = x._cell.history
    if x._owns_tape or history is None or not history.source.is_parameter:
        return x
    result: X = apply(Identity(), x)
    result._cell.role, result._cell.origin = CUT, _Skipped(history.source, layer)
    return result
