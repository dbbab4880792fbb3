"""What is known of a variable beyond what its tensor holds."""

from __future__ import annotations

from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

from .._tensor.cell import Cell
from .._tensor.core import Core
from .._tensor.variables import TAGGED


class Tag(NamedTuple):
    saved: bool = True
    group: int = 0
    keeps_dtype: bool = False
    accumulates: bool = False
    """A running statistic, which a cast leaves at least as wide as f32."""


TAGS: Final[WeakKeyDictionary[Cell, Tag]] = TAGGED
"""Every buffer is here, which is what tells it from a plain tensor. A parameter may be."""


def is_variable(value: object) -> bool:
    return isinstance(value, Core) and (value._cell.is_parameter or value._cell in TAGS)


def tag_of(variable: Core) -> Tag:
    return TAGS.get(variable._cell) or Tag()
