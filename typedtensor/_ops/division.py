"""`//` and `%`. As in Python, the quotient rounds down and the rest has the divisor's sign."""

from __future__ import annotations

from typing import Final

from .._devices.device import Array, Backend
from .._shapes import elementwise as rules
from .._shapes.dtypes import FLOATS
from .._shapes.gathering import Refusal
from .._shapes.spec import Spec
from .arithmetic import Where
from .base import Composite, Op, Value
from .functions import Round
from .gathering import forbid

_BY_ZERO: Final = Refusal(
    ZeroDivisionError, "`//` or `%` of integers by zero; `.clamp(min=1)` keeps a count above it"
)


class IntegerQuotient(Op):
    """It trusts that no divisor is zero."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("floor_divide", a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return xp.floor_divide(a, b)


class Fmod(Op):
    """C's remainder of floats, which is exact and has the dividend's sign."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("remainder", a, b)

    def forward(self, xp: Backend, a: Array, b: Array) -> Array:
        return xp.fmod(a, b)


def _overshoots(rest: Value, b: Value) -> Value:
    """Where rounding the quotient towards zero has rounded it up."""
    return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


class FloorDivide(Composite):
    reads_inputs = False

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("floor_divide", a, b)

    def expand(self, a: Value, b: Value) -> Value:
        if a.dtype not in FLOATS:
            forbid(b.equals(0), _BY_ZERO)
            return IntegerQuotient()(a, b)
        # floor(a / b) would be one too many where the division rounds up, as 1 / 0.1 does.
        rest = Fmod()(a, b)
        whole = Round()((a - rest) / b) - _overshoots(rest, b).astype(a.dtype)
        return Where()(b.equals(0), a / b, whole)

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return grad.full_like(0)


class Remainder(Composite):
    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("remainder", a, b)

    def expand(self, a: Value, b: Value) -> Value:
        if a.dtype not in FLOATS:
            return a - FloorDivide()(a, b) * b
        rest = Fmod()(a, b)
        return Where()(_overshoots(rest, b), rest + b, rest)

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return -grad * FloorDivide()(a, b) if which else grad
