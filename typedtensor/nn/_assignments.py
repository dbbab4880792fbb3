"""Assignments to a module that look like a change of a setting, but would change nothing."""

from __future__ import annotations

import re
from difflib import get_close_matches
from typing import Any, Final

from .._errors import brief
from .._state.reach import mentions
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


def need_effect(module: Any, name: str, value: object) -> None:
    """Refuse a setting that nothing would read. A module may still carry a label."""
    cls, own, is_number = type(module), vars(module), isinstance(value, int | float)
    if is_number and name in _SWITCHES and name not in own and not mentions(cls, name):
        raise brief(AttributeError, f"{cls.__name__} has no `{name}` to set; {_SWITCHES[name]}")
    if not own.get("_is_built") or name.startswith("_"):
        return
    if name in own:
        if name in _BUILT_IN and own[name] != value:
            cure = "; `.eval()` or `.freeze()` keeps the statistics" * name.startswith("track")
            message = f"`{name}` is fixed when a {cls.__name__} is made; make a new one{cure}"
            raise brief(AttributeError, message)
        return
    words = f"_{re.sub('[0-9]', '_', name)}_"
    # `weight_scale` and `old_weight` are new names, and no slips.
    known = [x for x in own if x[0] != "_" and f"_{x}_" not in words]
    meant = get_close_matches(name, known, cutoff=0.7 if is_number else 0.8)
    if isinstance(value, float) and not any(map(is_variable, own.values())):
        meant = meant or [x for x in known if isinstance(own[x], int | float)]  # `dropout.rate`
    if meant and not hasattr(cls, name):
        choices = " or ".join(f"`{setting}`" for setting in meant)
        raise brief(AttributeError, f"{cls.__name__} has no `{name}` to set; use {choices}")
