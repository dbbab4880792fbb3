"""Taking a compiled function's arguments and results apart, and putting them together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, Final

import numpy as np

from ..._ops.live import LiveFloat
from ..._tensor.autodiff.gradients import Gradients
from ..._tensor.core import Core

_LEAVES: Final = (Core, Gradients, float, np.floating, LiveFloat)


class Fixed:
    """Anything else. Two are equal if their values are, and a module only to itself."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed) or type(self.value) is not type(other.value):
            return False
        return self.value is other.value or bool(self.value == other.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        short = isinstance(self.value, int | str | None)
        return (
            repr(self.value) if short else f"a {type(self.value).__name__} at {id(self.value):#x}"
        )


def flatten(item: Any, leaves: list[Any]) -> Any:
    """The outline of `item`. Its tensors, gradients and floats are added to `leaves`."""
    if isinstance(item, _LEAVES):
        leaves.append(item)
        return None
    kind = type(item)
    if kind is tuple or kind is list or (isinstance(item, tuple) and hasattr(item, "_make")):
        return kind, None, tuple([flatten(part, leaves) for part in item])
    if isinstance(item, dict) and kind in (dict, OrderedDict):
        return kind, tuple(item), tuple([flatten(part, leaves) for part in item.values()])
    if dataclasses.is_dataclass(item) and not isinstance(item, type) and not callable(item):
        names = tuple(field.name for field in dataclasses.fields(item))
        return kind, names, tuple([flatten(getattr(item, name), leaves) for name in names])
    return Fixed(item)


def rebuild(outline: Any, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    if isinstance(outline, Fixed):
        return outline.value
    kind, names, outlines = outline
    parts = [rebuild(part, leaves) for part in outlines]
    if names is None:
        return getattr(kind, "_make", kind)(parts)
    if issubclass(kind, dict):
        return kind(zip(names, parts, strict=True))
    instance = object.__new__(kind)
    for name, part in zip(names, parts, strict=True):
        object.__setattr__(instance, name, part)
    return instance


def fixed_parts(outline: Any) -> Iterator[Fixed]:
    if isinstance(outline, Fixed):
        yield outline
    elif outline is not None:
        for part in outline[2]:
            yield from fixed_parts(part)
