"""Elementwise ops that are written in terms of the elementary ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Final

from .._devices.device import Array, Backend
from .._errors import ConfigError
from .._shapes import elementwise as rules
from .._shapes.dtypes import FLOATS
from .._shapes.spec import RULES, Spec
from .arithmetic import Extremum, Where
from .base import LARGE, VJP, Composite, Value
from .blockwise import BLOCK, Blockwise
from .functions import (
    ERF_SERIES,
    Abs,
    Ceil,
    Erf,
    Exp,
    Floor,
    Log,
    Log1p,
    Relu,
    Sigmoid,
    Sqrt,
    odd_series,
)


class Pointwise(Blockwise):
    """A function of one tensor, which may be followed by settings of rank 0."""

    native_from, native_whole = LARGE, True

    def infer(self, x: Spec, *settings: Spec) -> Spec:
        for setting in settings:
            rules.need_fit(self.name, "a setting", setting.shape, x.shape)
        spec: Spec = RULES[self.name](x)
        return spec


class Square(Pointwise):
    name = "square"

    def expand(self, x: Value) -> Value:
        return x * x

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * 2 * x


class Rsqrt(Pointwise):
    name = "rsqrt"
    reads_inputs, reads_output = False, True

    def expand(self, x: Value) -> Value:
        return 1 / Sqrt()(x)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * -0.5 * out * out * out


class Exp2(Pointwise):
    name = "exp2"

    def expand(self, x: Value) -> Value:
        return x.like(2) ** x


class Trunc(Pointwise):
    name = "trunc"

    def expand(self, x: Value) -> Value:
        return Where()(x < 0, Ceil()(x), Floor()(x))


class Logit(Pointwise):
    """A setting, if there is one, is how far the input is kept from 0 and 1."""

    name = "logit"

    def expand(self, x: Value, *eps: Value) -> Value:
        if eps:
            x = Clamp()(x, eps[0].astype(x.dtype), (1 - eps[0]).astype(x.dtype))
        return Log()(x / (1 - x))


class Smooth(Pointwise):
    """A function whose derivative is a formula in `x`, and is evaluated in blocks too."""

    def slope(self, x: Value) -> Value:
        raise NotImplementedError

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return TimesSlope(self)(grad, x)


class TimesSlope(Blockwise):
    function: Smooth

    def infer(self, grad: Spec, x: Spec) -> Spec:
        return grad

    def expand(self, grad: Value, x: Value) -> Value:
        return grad * self.function.slope(x)


# 1 / (1 + exp(x Q(x²))) is (1 + erf(x / √2)) / 2, and NumPy's exp is far faster than its tanh.
_NORMAL_SERIES: Final = tuple(
    -2 * coefficient * 0.5 ** (power + 0.5)
    for power, coefficient in reversed(list(enumerate(reversed(ERF_SERIES))))
)


class NormalProbability(Composite):
    """The distribution function of the standard normal distribution."""

    def infer(self, x: Spec) -> Spec:
        return rules.floating("erf", x)

    def expand(self, x: Value) -> Value:
        return Erf()(x * math.sqrt(0.5)) * 0.5 + 0.5

    def forward(self, xp: Backend, x: Array) -> Array:
        if x.itemsize == 8:
            return Erf().forward(xp, x * math.sqrt(0.5)) * 0.5 + 0.5
        return 1 / (1 + xp.exp(odd_series(x, _NORMAL_SERIES)))


class Gelu(Smooth):
    name = "gelu"

    def expand(self, x: Value) -> Value:
        return x * NormalProbability()(x)

    def slope(self, x: Value) -> Value:
        density = Exp()(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return NormalProbability()(x) + x * density


class TanhGelu(Smooth):
    """Its gate (1 + tanh(u)) / 2 is written sigmoid(2u): that is cheaper, and exact in the tail."""

    name = "gelu"
    _LINEAR: ClassVar[float] = 2 * math.sqrt(2 / math.pi)
    _CUBIC: ClassVar[float] = 0.044715 * _LINEAR

    def expand(self, x: Value) -> Value:
        return x * self._gate(x, x * x)

    def slope(self, x: Value) -> Value:
        gate = self._gate(x, x * x)
        # Far out this is zero. It meets one factor of x at a time, since x * x may be inf.
        bend = gate * (1 - gate) * x
        return gate + bend * self._LINEAR + bend * x * x * (3 * self._CUBIC)

    def _gate(self, x: Value, square: Value) -> Value:
        return Sigmoid()(x * (square * self._CUBIC + self._LINEAR))

    def shortcut(self, xp: Backend, x: Array) -> tuple[Array, VJP] | None:
        """It keeps the gate, which is half the cost of the slope, and works in place."""
        if x.size < BLOCK:
            return None
        flat, blocks = x.ravel(), [slice(i, i + BLOCK) for i in range(0, x.size, BLOCK)]
        gates, result = xp.empty_like(flat), xp.empty_like(flat)
        for block in blocks:
            gate = xp.square(flat[block], out=gates[block])
            gate *= -self._CUBIC
            gate -= self._LINEAR
            gate *= flat[block]
            xp.exp(gate, out=gate)
            gate += 1
            xp.multiply(flat[block], xp.divide(1, gate, out=gate), out=result[block])

        def vjp(wanted: Sequence[int], grad: Array) -> list[Array]:
            grad, slopes = grad.ravel(), xp.empty_like(flat)
            for block in blocks:
                bend = (1 - gates[block]) * gates[block] * flat[block]
                slope = xp.multiply(bend, flat[block], out=slopes[block])
                slope *= flat[block]
                slope *= 3 * self._CUBIC
                bend *= self._LINEAR
                slope += bend
                slope += gates[block]
                slope *= grad[block]
            return [slopes.reshape(x.shape)]

        return result.reshape(x.shape), vjp


def gelu(owner: str, approximate: str) -> Smooth:
    if approximate not in ("none", "tanh"):
        raise ConfigError(f'{owner} takes approximate="none" or "tanh", not {approximate!r}')
    return Gelu() if approximate == "none" else TanhGelu()


class Silu(Smooth):
    name = "silu"

    def expand(self, x: Value) -> Value:
        return x * Sigmoid()(x)

    def slope(self, x: Value) -> Value:
        gate = Sigmoid()(x)
        return gate * (1 + x * (1 - gate))


class Softplus(Smooth):
    name = "softplus"

    def expand(self, x: Value) -> Value:
        return Relu()(x) + Log1p()(Exp()(-Abs()(x)))

    def slope(self, x: Value) -> Value:
        return Sigmoid()(x)  # The expansion has kinks at zero that the function lacks.


class LeakyRelu(Pointwise):
    name = "leaky_relu"

    def expand(self, x: Value, slope: Value) -> Value:
        return Where()(x > 0, x, x * slope)


class NansTo(Pointwise):
    name = "nans_to"

    def expand(self, x: Value, value: Value) -> Value:
        return Where()(x.differs(x), value, x)


class NanToNum(Pointwise):
    name = "nan_to_num"

    def expand(self, x: Value, nan: Value, highest: Value, lowest: Value) -> Value:
        finite = Where()(x.equals(math.inf), highest, Where()(x.equals(-math.inf), lowest, x))
        return Where()(x.differs(x), nan, finite)


class IsNan(Composite):
    def infer(self, x: Spec) -> Spec:
        return rules.predicate(x)

    def expand(self, x: Value) -> Value:
        return x.differs(x)


class IsFinite(IsNan):
    def expand(self, x: Value) -> Value:
        return Abs()(x) < math.inf if x.dtype in FLOATS else x.equals(x)


class IsInf(IsNan):
    def expand(self, x: Value) -> Value:
        return Abs()(x).equals(math.inf) if x.dtype in FLOATS else x.differs(x)


class Limit(Composite):
    """One side of `clamp`. Unlike `maximum`, it gives `x` the whole gradient at the bound."""

    name: str  # "maximum" for a lower bound, "minimum" for an upper one

    def infer(self, x: Spec, bound: Spec) -> Spec:
        return rules.clamp(x, bound)

    def expand(self, x: Value, bound: Value) -> Value:
        return Extremum(self.name)(x, bound)

    def backward(self, which: int, grad: Value, out: Value, x: Value, bound: Value) -> Value:
        if self.name == "maximum":
            return grad.where(x < bound if which else x >= bound)
        return grad.where(x > bound if which else x <= bound)


class Clamp(Composite):
    native_from, native_whole = LARGE, True

    def infer(self, x: Spec, low: Spec, high: Spec) -> Spec:
        return rules.clamp(x, low, high)

    def expand(self, x: Value, low: Value, high: Value) -> Value:
        return Limit("minimum")(Limit("maximum")(x, low), high)


class MaskedFill(Composite):
    def infer(self, x: Spec, mask: Spec, value: Spec) -> Spec:
        return rules.masked_fill(x, mask, value)

    def expand(self, x: Value, mask: Value, value: Value) -> Value:
        return Where()(mask, value, x)


class ValueMask(Composite):
    def infer(self, x: Spec, mask: Spec, value: Spec) -> Spec:
        return rules.value_mask(x, mask, value)

    def expand(self, x: Value, mask: Value, value: Value) -> Value:
        return Where()(mask.equals(value), value, x)
