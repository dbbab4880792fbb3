"""Activations as layers."""

from __future__ import annotations

from typing import Any, Final, Generic, Literal

from typing_extensions import TypeVar

from .._devices.dtypes import DType, f32
from .._ops.activations import Elu, Prelu, Relu6
from .._ops.functions import Relu
from .._ops.pointwise import gelu
from .._shapes import modules as rules
from .._shapes.dtypes import need_float
from .._tensor.core import NoTape, apply, integers, need_operand, need_tensor
from .._tensor.creation import Rng
from .._tensor.ranks import Tensor1D
from ._initializers import Constant, Initializer, chosen
from ._module import Module
from ._settings import need_number
from ._types import X

Slopes = TypeVar("Slopes", bound=int, default=Any)

_RELU: Final = Relu()


class Activation(Module):
    """A layer without variables, whose result has its input's type."""

    _keeps_shape = True

    def __init__(self) -> None:
        super().__init__()  # With `object`'s alone, a stray `inplace=True` would get no advice.

    def forward(self, x: X) -> X:
        result: X = self._apply(need_tensor(type(self).__name__, x))
        return result

    def _apply(self, x: Any) -> Any:
        raise NotImplementedError


class ReLU(Activation):
    """`max(x, 0)`."""

    def forward(self, x: X) -> X:
        result: X = apply(_RELU, need_tensor("ReLU", x))
        return result


class ReLU6(Activation):
    """`min(max(x, 0), 6)`. Its slope is zero at both corners."""

    def _apply(self, x: Any) -> Any:
        return apply(Relu6(), x)


class LeakyReLU(Activation):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = need_number("LeakyReLU", "negative_slope", negative_slope)

    def _apply(self, x: Any) -> Any:
        return x.leaky_relu(self.negative_slope)


class ELU(Activation):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = need_number("ELU", "alpha", alpha)

    def _apply(self, x: Any) -> Any:
        need_float("ELU", x._spec.dtype)
        return apply(Elu(), x, need_operand("ELU", self.alpha, x))


class GELU(Activation):
    """`x` times the normal distribution function of `x`, or GPT-2's `"tanh"` form of that."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        gelu("GELU", approximate)
        self.approximate = approximate

    def _apply(self, x: Any) -> Any:
        return x.gelu(self.approximate)


class SiLU(Activation):
    """`x * sigmoid(x)`."""

    def _apply(self, x: Any) -> Any:
        return x.silu()


class Mish(Activation):
    """`x * tanh(softplus(x))`."""

    def _apply(self, x: Any) -> Any:
        return x * x.softplus().tanh()


class Sigmoid(Activation):
    """`1 / (1 + exp(-x))`."""

    def _apply(self, x: Any) -> Any:
        return x.sigmoid()


class Tanh(Activation):
    """The hyperbolic tangent."""

    def _apply(self, x: Any) -> Any:
        return x.tanh()


class Softplus(Activation):
    """`log(1 + exp(x))`."""

    def _apply(self, x: Any) -> Any:
        return x.softplus()


class SELU(Activation):
    """The scaled `ELU` that keeps a mean of 0 and a variance of 1."""

    def _apply(self, x: Any) -> Any:
        return x.selu()


class LogSigmoid(Activation):
    """`log(sigmoid(x))`."""

    def _apply(self, x: Any) -> Any:
        return x.logsigmoid()


class Hardsigmoid(Activation):
    """`(x + 3) / 6`, limited to 0 and 1."""

    def _apply(self, x: Any) -> Any:
        return x.hardsigmoid()


class Hardswish(Activation):
    """`x * hardsigmoid(x)`."""

    def _apply(self, x: Any) -> Any:
        return x.hardswish()


class Softmax(Activation):
    """Probabilities along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        (self.dim,) = integers("Softmax", (dim,), "axes")

    def _apply(self, x: Any) -> Any:
        return x.softmax(axis=self.dim)


class LogSoftmax(Activation):
    """The logarithms of probabilities along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        (self.dim,) = integers("LogSoftmax", (dim,), "axes")

    def _apply(self, x: Any) -> Any:
        return x.log_softmax(axis=self.dim)


class PReLU(Module, Generic[Slopes]):
    """A leaky ReLU whose slope is learnt: one in all, or one for each channel on axis 1."""

    weight: Tensor1D[Slopes, NoTape, Any]

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        *,
        weight_init: Initializer | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> None:
        (count,) = integers("PReLU", (num_parameters,))
        self._sizes = rules.prelu_sizes(count)
        fill = chosen(weight_init, Constant(need_number("PReLU", "init", init)))
        self.weight = fill.init_with(
            count, fan_in=count, fan_out=count, dtype=dtype, device=device, rng=rng
        )

    def forward(self, x: X) -> X:
        result: X = apply(Prelu(), need_tensor("PReLU", x), self.weight)
        return result

    def _label(self) -> str:
        return f"{type(self).__name__}({self.weight.shape[0]})"
