"""What an op, a hook or a closure holds on to, and so brings from the recording to later calls."""

from __future__ import annotations

import gc
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, Final

from ..._devices.device import Device
from ..._graph.node import Scope
from ..._ops.base import Value
from ..._shapes.varying import Size
from ..._tensor.cell import Cell
from .places import Kind, kind_of

_SHUT: Final = (type, ModuleType, CodeType, Value, Scope, Device, Cell, Size)
_LEAVES: Final = (Kind.ATOM, Kind.TENSOR, Kind.GRADIENTS, Kind.QUIET, Kind.GENERATOR)
_PLAIN: Final = frozenset([int, float, bool, str, range, type(None)])
_DEPTH: Final = 8


def retained(roots: Iterable[object], known: Container[int]) -> Iterator[Any]:
    """All that the roots hold. It does not look inside an object whose id is in `known`."""
    level = [root for root in roots if not issubclass(type(root), _SHUT)]
    seen = set(map(id, level))
    for _ in range(_DEPTH):
        holders, level = level, []
        for held in (held for holder in holders for held in _parts(holder)):
            if type(held) in _PLAIN or id(held) in seen or issubclass(type(held), _SHUT):
                continue
            seen.add(id(held))
            yield held
            if id(held) not in known and kind_of(held) not in _LEAVES:
                level.append(held)


def _parts(holder: object) -> list[Any]:
    if isinstance(holder, FunctionType):
        defaults = [*(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
        return [*(holder.__closure__ or ()), *defaults]
    return gc.get_referents(holder)
