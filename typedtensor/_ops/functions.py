"""Elementary functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from .._devices.device import Array, Backend
from .._devices.scientific import special
from .._shapes.spec import RULES, Spec
from .along import SMALL
from .base import LARGE, Op, Value
from .blockwise import in_blocks

_FEW: Final = 4096  # elements
_BOOL: Final = np.dtype(bool)
_BITS: Final = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}


class Function(Op):
    """An elementwise function. By default it is the backend's function of the same name."""

    def infer(self, x: Spec, *settings: Spec) -> Spec:
        spec: Spec = RULES[self.name](x)
        return spec

    def forward(self, xp: Backend, x: Array) -> Array:
        return getattr(xp, self.name)(x)


class Exp(Function):
    name = "exp"
    reads_inputs, reads_output = False, True

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * out


class Log(Function):
    name = "log"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / x


class Log2(Function):
    name = "log2"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / (x * math.log(2))


class Log10(Function):
    name = "log10"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / (x * math.log(10))


class Expm1(Function):
    name = "expm1"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * Exp()(x)  # `out + 1` would round to zero where `x` is very negative.


class Log1p(Function):
    name = "log1p"

    def forward(self, xp: Backend, x: Array) -> Array:
        if xp is not np or x.itemsize == 8 or x.size <= SMALL:
            return xp.log1p(x)
        # NumPy's log1p is several times slower than its log, less what rounding added to 1 + x.
        total = 1 + x
        result = xp.log(total) - (total - 1 - x) / total
        return result if xp.isfinite(result).all() else xp.log1p(x)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / (1 + x)


class Sin(Function):
    name = "sin"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * Cos()(x)


class Cos(Function):
    name = "cos"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return -grad * Sin()(x)


class Tanh(Function):
    name = "tanh"
    reads_inputs, reads_output = False, True
    native_from = LARGE

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * (1 - out * out)


class Sigmoid(Function):
    name = "sigmoid"
    reads_inputs, reads_output = False, True
    native_from = LARGE

    def forward(self, xp: Backend, x: Array) -> Array:
        return in_blocks(xp, lambda xp, x: 1 / (1 + xp.exp(-x)), x)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * out * (1 - out)


class Sqrt(Function):
    name = "sqrt"
    reads_inputs, reads_output = False, True

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / (2 * out)


class Abs(Function):
    name = "abs"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * Sign()(x)


class Stepwise(Function):
    """A function that is flat between its jumps."""

    reads_inputs = False

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad.full_like(0)


class Sign(Stepwise):
    name = "sign"

    def forward(self, xp: Backend, x: Array) -> Array:
        """NaN gives zero, as in PyTorch."""
        return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


class Floor(Stepwise):
    name = "floor"


class Ceil(Stepwise):
    name = "ceil"


class Round(Stepwise):
    name = "round"

    def forward(self, xp: Backend, x: Array) -> Array:
        return xp.rint(x)


class Relu(Function):
    name = "relu"
    reads_inputs, reads_output = False, True
    native_from = LARGE

    def forward(self, xp: Backend, x: Array) -> Array:
        # Against a scalar NumPy takes a loop that is several times slower than against a row.
        return xp.maximum(x, xp.zeros(x.shape if x.size <= _FEW else x.shape[-1:], x.dtype))

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad.where(out.differs(0))

    def shortcut(self, xp: Backend, x: Array) -> Any:
        if not x.ndim:
            return None
        out, bits = self.forward(xp, x), _BITS[x.itemsize]

        def vjp(wanted: Sequence[int], grad: Array) -> list[Array]:
            # As in `Mask`: multiplying the bits has no branch, and leaves no NaN behind.
            kept = out.astype(_BOOL).astype(bits)
            kept *= grad.view(bits)
            return [kept.view(out.dtype)]

        return out, vjp


ERF_LIMIT: Final = 4.0
ERF_SERIES: Final = (
    *(1.41894012e-07, -5.66903196e-06, 8.7639884e-05, -0.00061978959),
    *(-0.000191826937, 0.102769055, 1.12837927),
)
"""P, highest power first, such that erf(x) = tanh(x P(x²)) within 1e-7 (relative) up to the
limit, beyond which erf is 1 in f32 and P only grows. It is a minimax fit; NumPy has no erf."""


def odd_series(x: Array, coefficients: tuple[float, ...]) -> Array:
    """`x P(x²)`, given P's coefficients with the highest power first."""
    square = x * x
    series = square * coefficients[0]
    for coefficient in coefficients[1:-1]:
        series += coefficient
        series *= square
    series += coefficients[-1]
    series *= x
    return series


class Erf(Function):
    name = "erf"

    def forward(self, xp: Backend, x: Array) -> Array:
        if xp is not np or x.itemsize == 8:
            return special(xp).erf(x)
        return in_blocks(xp, lambda xp, x: xp.tanh(odd_series(x, ERF_SERIES)), x)

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * (2 / math.sqrt(math.pi)) * Exp()(-(x * x))
