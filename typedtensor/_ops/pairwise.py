"""Elementwise composites of two or three tensors, which broadcast."""

from __future__ import annotations

import math

from .._shapes import elementwise as rules
from .._shapes.dtypes import FLOATS
from .._shapes.spec import Spec
from .arithmetic import Extremum, Where
from .base import Composite, Value
from .division import Fmod, Remainder
from .functions import Abs, Exp, Log, Log1p, Round, Sigmoid


class LogAddExp(Composite):
    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.of_floats("logaddexp", a, b)

    def expand(self, a: Value, b: Value) -> Value:
        return Extremum("maximum")(a, b) + Log1p()(Exp()(-Abs()(_gap(a, b))))

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return grad * Sigmoid()(_gap(b, a) if which else _gap(a, b))


def _gap(a: Value, b: Value) -> Value:
    """`a - b`, but zero between two equal infinities."""
    return (a - b).where(a.differs(b) | (Abs()(a) < math.inf))


class Xlogy(Composite):
    def infer(self, x: Spec, y: Spec) -> Spec:
        return rules.of_floats("xlogy", x, y)

    def expand(self, x: Value, y: Value) -> Value:
        would_be_nan = x.equals(0) & ((y <= 0) | y.equals(math.inf))
        return x * Log()(Where()(would_be_nan, y.like(1), y))


class Lerp(Composite):
    """It measures from the nearer end, so that weights of 0 and 1 give the ends exactly."""

    def infer(self, start: Spec, end: Spec, weight: Spec) -> Spec:
        return rules.lerp(start, end, weight if weight.shape else 0.0)

    def expand(self, start: Value, end: Value, weight: Value) -> Value:
        weight, step = weight.astype(start.dtype), end - start
        return Where()(weight < 0.5, start + weight * step, end - (1 - weight) * step)


class TruncatedRemainder(Composite):
    """What is left when the quotient is rounded towards zero. It has the dividend's sign."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        return rules.arithmetic("fmod", a, b)

    def expand(self, a: Value, b: Value) -> Value:
        if a.dtype in FLOATS:
            return Fmod()(a, b)
        rest = Remainder()(a, b)
        return rest - b.where(rest.differs(0) & (a < 0).differs(b < 0))

    def backward(self, which: int, grad: Value, out: Value, a: Value, b: Value) -> Value:
        return -grad * Round()((a - self(a, b)) / b) if which else grad


class IsClose(Composite):
    equal_nan: bool

    def infer(self, a: Spec, b: Spec, rtol: Spec, atol: Spec) -> Spec:
        return rules.isclose(a, b)

    def expand(self, a: Value, b: Value, rtol: Value, atol: Value) -> Value:
        same = a.equals(b) | (a.differs(a) & b.differs(b)) if self.equal_nan else a.equals(b)
        dtype = a.dtype if a.dtype in FLOATS else "f64"
        gap, size = Abs()(a.astype(dtype) - b.astype(dtype)), Abs()(b.astype(dtype))
        return same | ((gap <= atol.astype(dtype) + rtol.astype(dtype) * size) & (gap < math.inf))
