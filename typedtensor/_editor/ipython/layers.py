"""The library's live objects, as the calls that would make their like today."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

from ..._shapes.spec import RULES
from ..._tensor.tensor import Tensor


@cache
def constructor(cls: type) -> tuple[type, list[str]] | None:
    """The library's class that has a rule for its sizes, and the arguments that the rule takes."""
    for base in cls.__mro__:
        if base.__module__.startswith("typedtensor.") and f"{base.__name__}.__init__" in RULES:
            taken = inspect.signature(base.__init__).parameters  # type: ignore[misc]
            names = inspect.signature(RULES[f"{base.__name__}.__init__"]).parameters
            return base, [name for name in names if name in taken]
    return None


def settings(layer: Any, base: type, names: list[str]) -> dict[str, object] | None:
    """A program may have changed one, as in `conv.stride = 1`, or have replaced the weight."""
    found = dict(zip(names, vars(layer).get("_sizes", ()), strict=False))
    for name in names:
        if name in vars(layer):
            found[name] = vars(layer)[name]
        elif isinstance(member := getattr(base, name, None), property):
            found[name] = member.__get__(layer)
    return found if len(found) == len(names) and _fits_weight(layer, found) else None


def parameters(distribution: Any) -> dict[str, object]:
    """Where there are two ways to give one, such as `probs` and `logits`, both have one shape."""
    names = [x for x in inspect.signature(type(distribution)).parameters if x != "validate_args"]
    return dict(zip(names, distribution._given, strict=False))


def _fits_weight(layer: Any, found: dict[str, Any]) -> bool:
    weight = vars(layer).get("weight")
    if not isinstance(weight, Tensor):
        return True
    sizes = [x for value in found.values() for x in (value if type(value) is tuple else [value])]
    groups = found.get("groups", 1)
    return all(size in sizes or size * groups in sizes for size in weight.shape)
