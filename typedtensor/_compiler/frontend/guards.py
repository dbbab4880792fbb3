"""The globals and closure variables that a function names, which a recording takes as they are."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dis import get_instructions
from functools import partial
from types import CellType, CodeType, ModuleType
from typing import Any, Final

from ..._tensor.staging.recording import Guard

_UNSET: Final = object()


class Surroundings:
    """What those names are bound to now."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._names: list[tuple[str, Callable[[], object], object]] = []
        inner = inspect.unwrap(getattr(function, "__func__", function))
        if inspect.isfunction(inner):
            cells = zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True)
            getters: dict[str, Callable[[], object]] = {
                name: partial(_contents, cell) for name, cell in cells
            }
            for name in _globals_read(inner.__code__):
                getters[name] = partial(inner.__globals__.get, name, _UNSET)
            self._names = [(name, get, get()) for name, get in getters.items()]

    def guards(self) -> list[Guard]:
        """That they stay so. Those that the function itself has rebound since are left out."""
        return [
            Guard(f"the variable `{name}` changed", partial(_unchanged, get, value))
            for name, get, value in self._names
            if get() is value and value is not _UNSET and not isinstance(value, ModuleType)
        ]


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)


def _unchanged(get: Callable[[], object], old: object) -> bool:
    new = get()
    return new is old or (
        type(new) is type(old) and isinstance(old, int | float | str) and new == old
    )
