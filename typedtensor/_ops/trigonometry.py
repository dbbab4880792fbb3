"""The circular and hyperbolic functions beyond `sin`, `cos` and `tanh`, and their inverses."""

from __future__ import annotations

from .._devices.device import Array, Backend
from .._shapes import elementwise as rules
from .._shapes.spec import Spec
from .arithmetic import Extremum, StopGradient
from .base import Op, Value
from .functions import Abs, Function, Sqrt


class Tan(Function):
    name = "tan"
    reads_inputs, reads_output = False, True

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * (1 + out * out)


class Sinh(Function):
    name = "sinh"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * Cosh()(x)


class Cosh(Function):
    name = "cosh"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad * Sinh()(x)


class Inverse(Function):
    """The backend calls `asin` `arcsin`, and so on."""

    def forward(self, xp: Backend, x: Array) -> Array:
        return getattr(xp, f"arc{self.name[1:]}")(x)


class Asin(Inverse):
    name = "asin"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / Sqrt()((1 - x) * (1 + x))


class Acos(Inverse):
    name = "acos"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return -grad / Sqrt()((1 - x) * (1 + x))


class Atan(Inverse):
    name = "atan"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / (1 + x * x)


class Asinh(Inverse):
    name = "asinh"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / Sqrt()(x * x + 1)


class Acosh(Inverse):
    name = "acosh"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / Sqrt()((x - 1) * (x + 1))


class Atanh(Inverse):
    name = "atanh"

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad / ((1 - x) * (1 + x))


class Atan2(Op):
    def infer(self, y: Spec, x: Spec) -> Spec:
        return rules.of_floats("atan2", y, x)

    def forward(self, xp: Backend, y: Array, x: Array) -> Array:
        return xp.arctan2(y, x)

    def backward(self, which: int, grad: Value, out: Value, y: Value, x: Value) -> Value:
        # Scaled, so that the squares neither overflow nor vanish. At the origin the slope is zero.
        scale = StopGradient()(Extremum("maximum")(Abs()(y), Abs()(x))).or_one()
        y, x = y / scale, x / scale
        return grad * ((-y if which else x) / (x * x + y * y).or_one() / scale)
