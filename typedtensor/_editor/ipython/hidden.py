"""What a cell could change unseen, through the live objects that the engine is not told about.

A thread, a generator or a hooked layer holds functions, and an `OrderedDict` may hold a model.
"""

from __future__ import annotations

import dis
import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, Final, NamedTuple

from ... import nn
from .functions import codes_within

_MOST_OBJECTS: Final = 5_000
_MOST_ITEMS: Final = 1_000
_MOST_STRANGERS: Final = 2
"""Through more of other libraries' objects, a logger leads to the kernel, and so to everything."""

_HOLDERS: Final = (dict, list, tuple, set, deque, CellType, MethodType, GeneratorType, nn.Module)


class Exposed(NamedTuple):
    """Objects and closures' cells by their ids, and globals by their namespace's id and name."""

    objects: frozenset[int] = frozenset()
    names: frozenset[tuple[int, str]] = frozenset()


def exposed_by(hidden: Iterable[Any], is_users: Callable[[Any], bool]) -> Exposed:
    """`is_users` says that of a module's name."""
    pending = deque((value, 0) for value in hidden)
    seen: set[int] = set()
    objects: set[int] = set()
    names: set[tuple[int, str]] = set()
    parts: list[Any]
    while pending and len(seen) < _MOST_OBJECTS:
        value, strangers = pending.popleft()
        kind = type(value)
        if id(value) in seen or kind is ModuleType or (kind is dict and "__builtins__" in value):
            continue
        seen.add(id(value))
        if kind is FunctionType:
            parts = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
            if is_users(value.__globals__.get("__name__")):
                parts += map(value.__globals__.get, _names(value.__code__, "LOAD_GLOBAL"))
                names |= {
                    (id(value.__globals__), x) for x in _names(value.__code__, "STORE_GLOBAL")
                }
                objects |= shared_cells(value)
        elif issubclass(kind, type):
            classes = [cls for cls in value.__mro__ if is_users(cls.__module__)]
            parts = [x for cls in classes for x in vars(cls).values() if type(x) is FunctionType]
        else:
            is_near = issubclass(kind, _HOLDERS) or is_users(kind.__module__)
            strangers += not is_near
            # An optimizer holds its model, but changes none of its shapes.
            is_ours = not is_near and str(kind.__module__).startswith("typedtensor.")
            parts = [] if is_ours or strangers > _MOST_STRANGERS else _held(value)
            if kind not in (tuple, CellType):
                objects.add(id(value))
        pending += [(x, strangers) for x in parts if gc.is_tracked(x) or type(x) is dict]
    return Exposed(frozenset(objects), frozenset(names))


def _held(value: Any) -> list[object]:
    """Unlike `vars` or a loop over it, this runs none of its code."""
    if type(value) in (list, tuple, dict):
        return list(islice(value.values() if type(value) is dict else value, _MOST_ITEMS))
    return gc.get_referents(value)[:_MOST_ITEMS]


def shared_cells(function: FunctionType) -> set[int]:
    """The ids of those of its closure's cells that it assigns to. Other functions may have them."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {id(cell) for name, cell in cells if name in _names(function.__code__, "STORE_DEREF")}


@lru_cache(maxsize=4096)
def _names(code: CodeType, operation: str) -> frozenset[str]:
    steps: Iterator[dis.Instruction] = (
        step for inner in codes_within(code) for step in dis.get_instructions(inner)
    )
    return frozenset(step.argval for step in steps if step.opname == operation)
