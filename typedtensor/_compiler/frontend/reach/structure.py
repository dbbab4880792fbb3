"""Which attributes of a module matter to a search for its layers and variables."""

from __future__ import annotations

import inspect
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

from ..authors import is_layer, is_users
from ..objects import is_parameter
from ..places import CONTAINERS, Kind, kind_of


def is_structure(value: Any) -> bool:
    return kind_of(value) is Kind.TENSOR or _holds_variables(value) or is_users_callable(value)


def is_users_callable(value: Any) -> bool:
    inner = inspect.unwrap(value) if type(value) is FunctionType else value
    wraps = kind_of(value) in (Kind.PARTIAL, Kind.OBJECT) or type(value) is MethodType
    return is_users(inner) or (callable(value) and (wraps or hasattr(value, "__wrapped__")))


def _holds_variables(value: Any, depth: int = 4) -> bool:
    kind = kind_of(value)
    if kind is Kind.TENSOR:
        return is_parameter(value)
    if kind is Kind.ATOM or not depth:
        return False
    if is_layer(value):
        return True
    if kind not in CONTAINERS:
        value = getattr(value, "__dict__", {}) if kind in (Kind.OBJECT, Kind.LIBRARY) else {}
    inside = value.values() if isinstance(value, dict) else value
    return any(_holds_variables(item, depth - 1) for item in islice(inside, 16))
