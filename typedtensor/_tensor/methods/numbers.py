"""Python's numbers beside tensors whose dtype may be too narrow to hold them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ops.arithmetic import Cast
from ..._ops.base import Value
from ..._ops.live import is_live
from ..._shapes.dtypes import HALVES, need_finite_fit
from ..core import Core, apply, need_operand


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
