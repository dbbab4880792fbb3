"""Special functions, which SciPy computes."""

from __future__ import annotations

import math
from typing import Final

from .._devices.device import Array, Backend
from .._devices.scientific import special
from .._shapes import elementwise as rules
from .._shapes.spec import Spec
from .base import Op, Value
from .functions import Exp, Function


class Lgamma(Function):
    name = "lgamma"

    def forward(self, xp: Backend, x: Array) -> Array:
        return special(xp).gammaln(x).astype(x.dtype, copy=False)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * Polygamma(0)(x)


class Polygamma(Function):
    """Derivative number `order + 1` of `Lgamma`."""

    order: int
    name = "polygamma"

    def forward(self, xp: Backend, x: Array) -> Array:
        if not self.order:
            return special(xp).digamma(x).astype(x.dtype, copy=False)
        factor = (-1) ** (self.order + 1) * float(math.factorial(self.order))
        return (special(xp).zeta(self.order + 1.0, x.astype(xp.float64)) * factor).astype(x.dtype)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * Polygamma(self.order + 1)(x)


class Erfinv(Function):
    name = "erfinv"
    reads_inputs, reads_output = False, True

    def forward(self, xp: Backend, x: Array) -> Array:
        return special(xp).erfinv(x).astype(x.dtype, copy=False)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * (math.sqrt(math.pi) / 2) * Exp()(out * out)


_FIRST_TERM_SUFFICES: Final = -40.0
"""Below this logarithm of x, the gamma distribution function is x ** a / Γ(a + 1) in f64."""


class LogGammaQuantile(Op):
    """The logarithm of the quantile `u` of Gamma(a, 1), from `log(a)` and `u`, both f64.

    With an `order` it is that derivative by `log(a)`. There is no closed form for those, so they
    are central differences, extrapolated once: good to about nine digits at the first order.
    """

    order: int = 0

    def infer(self, log_a: Spec, u: Spec) -> Spec:
        return rules.combine("Gamma", log_a, u)

    def forward(self, xp: Backend, log_a: Array, u: Array) -> Array:
        if not self.order:
            return self._quantile(xp, log_a, u)
        step = 1e-14 ** (1 / (self.order + 4))
        fine, coarse = (self._difference(xp, log_a, u, h) for h in (step, 2 * step))
        return (4 * fine - coarse) / 3

    def _difference(self, xp: Backend, log_a: Array, u: Array, step: float) -> Array:
        order = self.order
        weights = [(-1) ** k * math.comb(order, k) / step**order for k in range(order + 1)]
        points = (log_a + (order / 2 - k) * step for k in range(order + 1))
        return sum(w * self._quantile(xp, at, u) for w, at in zip(weights, points, strict=True))

    def _quantile(self, xp: Backend, log_a: Array, u: Array) -> Array:
        a, functions = xp.exp(log_a), special(xp)
        near_zero = (xp.log(u) + functions.gammaln(a + 1)) / a
        elsewhere = xp.log(functions.gammaincinv(a, u))
        return xp.where(near_zero < _FIRST_TERM_SUFFICES, near_zero, elsewhere)

    def backward(self, which: int, grad: Value, out: Value, log_a: Value, u: Value) -> Value | None:
        return None if which else grad * LogGammaQuantile(self.order + 1)(log_a, u)
