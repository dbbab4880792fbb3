"""Hints that beartype or jaxtyping decide. Each is imported only once a hint needs it."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable
from typing import Any, Final, TypeAlias

from .._errors import DTypeError, ShapeError, TypedTensorError
from .._ops.live import is_live
from .._shapes.dims import UNKNOWN, show
from .._tensor.core import Core
from .._tensor.typing.patterns import Bindings, type_name

Check: TypeAlias = Callable[[Any, Bindings, str], TypedTensorError | None]
"""From a value, the variables so far and the value's place, to the error if it does not fit."""

ARGUMENTS: Final = "{arguments}"
"""Where the bindings keep a call's arguments, for a jaxtyping axis such as `"{size}"`."""


def wrong_type(hint: Any, value: object, where: str) -> DTypeError:
    found = type(value).__name__
    if value is None:
        found = "None"
    elif isinstance(value, int | float | str | type):
        found = reprlib.repr(value)
    return DTypeError(f"{where} needs {type_name(hint)} but gets {found}")


def by_beartype(hint: Any) -> Check:
    from beartype import BeartypeConf
    from beartype.door import is_bearable

    conf = BeartypeConf(is_pep484_tower=True)  # An int is a float, as it is to a type checker.
    exact = hint if type(hint) is type else None

    def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
        if type(value) is exact or is_bearable(0.0 if is_live(value) else value, hint, conf=conf):
            return None
        return wrong_type(hint, value, where)

    return check


def is_jaxtyping(hint: Any) -> bool:
    jaxtyping = sys.modules.get("jaxtyping")
    return bool(jaxtyping) and isinstance(hint, type(jaxtyping.AbstractArray))  # type: ignore[union-attr]


def by_jaxtyping(hint: Any) -> Check:
    """jaxtyping checks the value, starting from our variables and handing back its own."""
    from jaxtyping import _storage as storage

    any_shape = hint.dtype[hint.array_type, "..."]
    names = [dim.name for dim in hint.dims if hasattr(dim, "name")]

    def check(value: Any, bound: Bindings, where: str) -> TypedTensorError | None:
        unsized = isinstance(value, Core) and UNKNOWN in value._spec.shape
        arguments = bound[ARGUMENTS][0] if ARGUMENTS in bound else {}
        sizes, runs, _, _ = storage.push_shape_memo(arguments)  # type: ignore[no-untyped-call, unused-ignore]
        try:
            for key, (known, _) in bound.items():
                if isinstance(key, str) and isinstance(known, int):
                    sizes[key] = known
                elif isinstance(key, str) and isinstance(known, tuple) and UNKNOWN not in known:
                    runs[key.lstrip("#*")] = (key.startswith("#"), known)
            why = (any_shape if unsized else hint).__instancecheck_str__(value)
        finally:
            storage.pop_shape_memo()
        if why:
            return _jaxtyping_error(why, value, bound, where)
        for name, size in sizes.items():
            bound.setdefault(name, (size, where))
        for name, (may_grow, run) in runs.items():
            bound.pop(f"#*{name}", None)
            bound.setdefault(f"#*{name}" if may_grow else f"*{name}", (tuple(run), where))
        return None

    def _jaxtyping_error(why: str, value: Any, bound: Bindings, where: str) -> TypedTensorError:
        if not isinstance(value, any_shape):
            found = getattr(value, "dtype", type(value).__name__)
            return DTypeError(f"{where} needs {hint.__name__} but gets {found}: {why}")
        keys = [key for name in names for key in (name, f"*{name}") if key in bound]
        sources = "".join(f"; {key} comes from {bound[key][1]}" for key in dict.fromkeys(keys))
        return ShapeError(
            f"{where} needs {hint.__name__} but gets {show(value.shape)}: {why}{sources}"
        )

    return check
