"""Dtype rules. A dtype is its public name here, or `None` when it is unknown."""

import math
import sys
from typing import Final

from .._errors import DTypeError
from .spec import Spec

HALVES: Final = frozenset({"f16", "bf16"})
FLOATS: Final = HALVES | {"f32", "f64"}
INTEGERS: Final = frozenset({"i32", "i64", "u8"})
BOOL: Final = "bool_"
INTEGER_RANGES: Final = {
    "u8": range(256),
    "i32": range(-(2**31), 2**31),
    "i64": range(-(2**63), 2**63),
    BOOL: range(2),
}
LARGEST: Final[dict[str | None, float]] = {
    "f16": 2.0**16 - 2.0**5,
    "bf16": 2.0**128 - 2.0**120,
    "f32": 2.0**128 - 2.0**104,
    "f64": sys.float_info.max,
}
# The least magnitude that each rounds to inf.
OVERFLOWS: Final[dict[str | None, float]] = {
    "f16": 2.0**16 - 2.0**4,
    "bf16": 2.0**128 - 2.0**119,
    "f32": 2.0**128 - 2.0**103,
}


def common(op: str, *operands: Spec) -> str | None:
    """The one dtype that the operands share."""
    known = list(dict.fromkeys(x.dtype for x in operands if x.dtype is not None))
    if len(known) > 1:
        # A layer's parameters come last, and set the dtype. Elsewhere f64 is mostly NumPy's doing.
        order = known[::-1] if op[0].isupper() else sorted(known, key=lambda dtype: dtype == "f64")
        target = next((dtype for dtype in order if dtype in FLOATS), known[0])
        raise DTypeError(
            f"{op} cannot mix {known[0]} with {known[1]}; convert one with `.astype({target})`"
        )
    return known[0] if known else None


def need_float(op: str, dtype: str | None, what: str = "a float tensor") -> None:
    if dtype is not None and dtype not in FLOATS:
        raise DTypeError(f"{op} needs {what} but gets {dtype}; convert it with `.astype(f32)`")


def need_number(op: str, dtype: str | None) -> None:
    if dtype == BOOL:
        raise DTypeError(
            f"{op} needs numbers but gets bool_; convert with `.astype(f32)`, "
            "or combine masks with `&`, `|` and `~`"
        )


def need_integer(op: str, dtype: str | None, what: str = "integer indices") -> None:
    if dtype is not None and dtype not in INTEGERS:
        raise DTypeError(f"{op} needs {what} but gets {dtype}; convert with `.astype(i64)`")


def need_mask(op: str, dtype: str | None) -> None:
    if dtype is not None and dtype != BOOL:
        raise DTypeError(f"{op} needs a bool_ mask but gets {dtype}; make one with `!= 0`")


def need_scalar_fit(op: str, dtype: str | None, scalar: object) -> None:
    """A scalar takes the tensor's dtype, so it must be a value of that dtype."""
    if dtype is None or dtype in FLOATS:
        return
    if isinstance(scalar, float):
        raise DTypeError(
            f"{op} cannot mix {dtype} with a float; convert the tensor with `.astype(f32)`"
        )
    fitting = INTEGER_RANGES[dtype]
    if isinstance(scalar, int) and not fitting.start <= scalar < fitting.stop:
        wider = "f64" if dtype == "i64" else "i64"
        raise DTypeError(f"{op}: {scalar} does not fit {dtype}; convert with `.astype({wider})`")


def need_finite_fit(op: str, dtype: str | None, number: float) -> None:
    """A finite number that is to be stored must not turn into inf."""
    if OVERFLOWS.get(dtype, math.inf) <= abs(number) < math.inf:
        raise DTypeError(
            f"{op}: {number:g} is beyond the range of {dtype}; use a wider dtype or a smaller "
            "number, or `math.inf` if you mean that"
        )
