"""Assignments to a module that look like a change of a setting, but would change nothing."""

from __future__ import annotations

from difflib import get_close_matches
from inspect import unwrap
from types import CodeType
from typing import Any, Final

from .._errors import brief
from .._state.reach import is_ours
from .._state.tags import is_variable

_SWITCHES: Final = {
    "training": "call `.eval()` or `.train()`",
    "requires_grad": "call `.freeze()` or `.unfreeze()`",
    "trainable": "call `.freeze()` or `.unfreeze()`",
}
_BUILT_IN: Final = frozenset(
    ["affine", "bidirectional", "elementwise_affine", "num_layers", "track_running_stats"]
)
"""The arguments that decide which variables a layer has."""


def need_effect(module: Any, name: str, value: int | float) -> None:
    """Refuse a number or a flag that nothing would read. A module may still carry a label."""
    cls, own = type(module), vars(module)
    if name in _SWITCHES and name not in own and not _mentions(cls, name):
        raise brief(AttributeError, f"{cls.__name__} has no `{name}` to set; {_SWITCHES[name]}")
    if not is_ours(cls) or name.startswith("_") or not own.get("_is_built"):
        return
    if name in own:
        if name in _BUILT_IN and own[name] != value:
            cure = "; `.eval()` or `.freeze()` keeps the statistics" * name.startswith("track")
            message = f"`{name}` is fixed when a {cls.__name__} is made; make a new one{cure}"
            raise brief(AttributeError, message)
        return
    settings = [x for x, held in own.items() if x[0] != "_" and isinstance(held, int | float)]
    meant = get_close_matches(name, settings, cutoff=0.7)
    if isinstance(value, float) and not any(map(is_variable, own.values())):
        meant = meant or settings  # as in `dropout.rate = 0.1`
    if meant and not hasattr(cls, name):
        choices = " or ".join(f"`{setting}`" for setting in meant)
        raise brief(AttributeError, f"{cls.__name__} has no setting `{name}`; use {choices}")


def _mentions(cls: type, name: str) -> bool:
    """Whether the user's own class has that attribute, or code that names it."""

    def in_code(code: CodeType) -> bool:
        inner = (x for x in code.co_consts if isinstance(x, CodeType))
        return name in code.co_names or name in code.co_consts or any(map(in_code, inner))

    for base in cls.__mro__:
        for key, member in vars(base).items() if not is_ours(base) else ():
            code = getattr(unwrap(member), "__code__", None)
            if key == name or (code is not None and in_code(code)):
                return True
    return False
