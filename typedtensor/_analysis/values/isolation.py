"""Objects that lack most of their attributes, to show what a piece of work does not depend on."""

from __future__ import annotations

from functools import cache
from typing import Any, NoReturn, TypeVar, cast

T = TypeVar("T")


class NeedsContext(Exception):
    """The work has asked for what was left out, so its result holds only where it was asked for."""


def _refuse(self: object, name: str) -> NoReturn:
    is_a_probe = name.startswith("__")  # as by `inspect`, for a protocol that it may follow
    raise AttributeError(name) if is_a_probe else NeedsContext(name)


@cache
def _lacking(cls: type) -> Any:
    return type(cls.__name__, (cls,), {"__getattr__": _refuse, "__setattr__": object.__setattr__})


def with_only(cls: type[T], /, **attributes: object) -> T:
    """An instance with these attributes. To read any other raises `NeedsContext`."""
    made: T = object.__new__(_lacking(cast(type, cls)))
    for name, value in attributes.items():
        setattr(made, name, value)
    return made
