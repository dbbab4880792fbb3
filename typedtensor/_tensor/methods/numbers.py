"""Python's numbers beside tensors whose dtype may be too narrow to hold them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._errors import ConfigError
from ..._ops.arithmetic import Cast
from ..._ops.base import Value
from ..._ops.live import is_live
from ..._shapes.dtypes import HALVES, need_finite_fit
from ..core import Core, apply, need_operand
from ..staging.recording import FLOAT


def is_half_with_number(x: Core, other: object) -> bool:
    return x._spec.dtype in HALVES and (
        is_live(other) or isinstance(other, int | float | np.number)
    )


def in_single_precision(x: Core, function: Callable[[Any], Any]) -> Any:
    """`function` of `x` as f32, rounded back once. In bf16, `x * 0.999` would multiply by 1."""
    result = function(apply(Cast("f32"), x))
    return apply(Cast(x._spec.dtype), result) if result._spec.dtype == "f32" else result


def need_fill(op: str, value: object, beside: Core) -> Core | Value:
    """An operand whose value will stand in the result."""
    if not is_live(value) and isinstance(value, int | float | np.number):
        need_finite_fit(op, beside._spec.dtype, float(value))
    return need_operand(op, value, beside)


def setting(op: str, name: str, number: Any, beside: Core) -> Value:
    """A number as an f64 operand, so that it is not rounded, and may change in a compiled step."""
    if not is_live(number) and not isinstance(number, int | float | np.number):
        raise ConfigError(f"{op} needs a number for `{name}` but gets {type(number).__name__}")
    plain = number.item() if isinstance(number, np.number) else number
    return Value(FLOAT, beside._cell.value.device).like(plain)


def norm_order(op: str, name: str, number: Any) -> float:
    """The order of a norm, which is part of the op."""
    if (
        isinstance(number, bool | str | Core)
        or not hasattr(number, "__float__")
        or number != number
    ):
        raise ConfigError(f"{op} needs a number for `{name}`, such as 1, 2 or `math.inf`")
    return float(number)
