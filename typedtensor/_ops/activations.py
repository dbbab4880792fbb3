"""The less common activations."""

from __future__ import annotations

from .._shapes import elementwise
from .._shapes import modules as rules
from .._shapes.dtypes import common
from .._shapes.spec import Spec
from .._shapes.varying.ranges import span
from .arithmetic import Extremum, Where
from .base import Composite, Value
from .functions import Exp, Relu, Sigmoid, Tanh
from .layout import part
from .pointwise import LeakyRelu, Pointwise, Softplus


class Elu(Pointwise):
    name = "exp"

    def expand(self, x: Value, alpha: Value) -> Value:
        below = x.where(x < 0)
        # exp(x) - 1, written so that it does not cancel near zero.
        return Where()(x <= 0, Tanh()(below * 0.5) * (Exp()(below) + 1) * alpha, x)

    def backward(self, which: int, grad: Value, out: Value, x: Value, alpha: Value) -> Value | None:
        return None if which else Where()(x <= 0, grad * Exp()(x.where(x <= 0)) * alpha, grad)


class Relu6(Pointwise):
    name = "relu"
    reads_inputs, reads_output = False, True

    def expand(self, x: Value) -> Value:
        return Extremum("minimum")(Relu()(x), x.like(6))

    def backward(self, which: int, grad: Value, out: Value, x: Value) -> Value:
        return grad.where(out.differs(0) & out.differs(6))


class Prelu(Pointwise):
    def infer(self, x: Spec, *settings: Spec) -> Spec:
        (slopes,) = settings
        shape = rules.prelu_layer(slopes.shape, x).shape
        return Spec(shape, common(f"PReLU({slopes.shape[0]})", x, slopes))

    def expand(self, x: Value, slopes: Value) -> Value:
        shape = () if slopes.shape == (1,) else (*slopes.shape, *(1 for _ in x.shape[2:]))
        return LeakyRelu()(x, slopes.reshape(*shape))


class Selu(Pointwise):
    name = "selu"

    def expand(self, x: Value) -> Value:
        return Elu()(x, x.like(1.6732632423543772)) * 1.0507009873554805


class LogSigmoid(Pointwise):
    name = "logsigmoid"

    def expand(self, x: Value) -> Value:
        return -Softplus()(-x)


class HardSigmoid(Pointwise):
    name = "hardsigmoid"

    def expand(self, x: Value) -> Value:
        return Where()(x >= 3, x.like(1), ((x + 3) / 6).where(~(x <= -3)))


class HardSwish(Pointwise):
    name = "hardswish"

    def expand(self, x: Value) -> Value:
        return Where()(x >= 3, x, (x * (x + 3) / 6).where(~(x <= -3)))


class Glu(Composite):
    axis: int

    def infer(self, x: Spec) -> Spec:
        return elementwise.glu(x, self.axis)

    def expand(self, x: Value) -> Value:
        half = x.shape[self.axis] // 2
        return part(x, self.axis, span(half)) * Sigmoid()(part(x, self.axis, span(half, 2 * half)))
