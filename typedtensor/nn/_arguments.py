"""What the layers and their functions do with arguments before a rule or an op sees them."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import ConfigError
from .._ops.base import Value
from .._ops.live import LiveInt, is_live
from .._shapes.dims import Shape
from .._tensor.core import Core, need_tensor
from .._tensor.staging.recording import FLOAT, require
from ._settings import need_number


def tensors(op: str, *given: object) -> list[Core]:
    """Those that are not `None`, which must be tensors."""
    return [need_tensor(op, x) for x in given if x is not None]


def specs(op: str, *given: object) -> list[Any]:
    """Tensors as a rule takes them. `None` stays."""
    return [None if x is None else need_tensor(op, x)._spec for x in given]


def need_range(op: str, name: str, number: float, low: float = 0, high: float = math.inf) -> float:
    """`need_number` for a setting that a compiled step may be given anew at each call."""
    if not is_live(number):
        return need_number(op, name, number, low, high)
    least, most = max(low, -sys.float_info.max), min(high, sys.float_info.max)
    needs = f"{op} needs a finite `{name}` in [{low:g}, {high:g}]"
    require(needs, lambda x: (x >= least) & (x <= most), number)
    return number


def setting(number: float, beside: Core) -> Value:
    """A float as an f64 operand, so that it stays live in a compiled step."""
    return Value(FLOAT, beside._cell.value.device).like(number)


def plain(given: Any) -> Any:
    """Sizes as rules take them: a tuple for a list, and Python's numbers for NumPy's."""
    if isinstance(given, tuple | list):
        return tuple(map(plain, given))
    if isinstance(given, LiveInt):
        return given.size
    return given.item() if isinstance(given, np.generic) else given


def known(sizes: Shape) -> tuple[Any, ...]:
    """What a layer's rule gives at run time, where every size is an integer."""
    return sizes


def together(*given: Any) -> Sequence[Any]:
    """The tensors, all owning a tape if one does, so that no step on part of them is cut."""
    traced = next((x for x in given if x is not None and x._owns_tape), None)
    if traced is None:
        return given
    return [x if x is None or x._owns_tape else x.tape_like(traced) for x in given]


def need_batch_first(layer: str, batch_first: object) -> None:
    if batch_first is not True:
        raise ConfigError(
            f"{layer} always takes the batch axis first; use `.swapaxes(0, 1)` on the input"
        )


def label(layer: object, *sizes: object, **defaults: object) -> str:
    """How `print` shows a layer: its sizes, then the attributes that are off these defaults."""

    def single(value: object) -> object:
        return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value

    values = {name: single(getattr(layer, name)) for name in defaults}
    changed = [
        f"{name}={value!r}" for name, value in values.items() if value != single(defaults[name])
    ]
    return f"{type(layer).__name__}({', '.join([*map(str, map(single, sizes)), *changed])})"
