"""SGD, Adam, AdamW and RMSprop, by PyTorch's formulas.

Each formula is written once, with augmented assignment: eager code runs it in place on arrays,
and a recording runs it on values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Final

from .._errors import ConfigError
from .._ops.base import Value
from .._ops.functions import Abs
from .._state.variables import Model
from .._tensor.variables import Formula
from ..nn._settings import need_flag, need_number
from ._optimizer import Optimizer, constructor
from ._rate import Rate
from ._settings import Setting, non_negative
from ._slot import Settings

_TINY: Final[dict[str | None, tuple[float, float]]] = {
    "f32": (1e-20, 1e-35),
    "f64": (1e-280, 1e-300),
}
_FLUSH_EVERY: Final = 8


def _tiny(dtype: str | None, n: float) -> tuple[float, float] | None:
    """The numbers that keep state from decaying into subnormals, which slow many processors.

    Adding and subtracting the first rounds a nearly vanished mean away, and the second is a floor
    under a mean of squares. Eager code pays for each pass, and decay is slow, so it skips steps.
    """
    return None if type(n) is float and n % _FLUSH_EVERY != 1 else _TINY[dtype]


def _flushed(mean: Any, tiny: tuple[float, float] | None) -> Any:
    if tiny:
        mean += tiny[0]
        mean -= tiny[0]
    return mean


def _mean(mean: Any, grad: Any, keep: float, tiny: tuple[float, float] | None) -> Any:
    mean -= grad  # In this order it needs no temporary, which would crowd the cache.
    mean *= keep
    mean += grad
    return _flushed(mean, tiny)


def _mean_square(mean: Any, grad: Any, keep: float, tiny: tuple[float, float] | None) -> Any:
    share = grad * grad
    share *= 1 - keep
    mean *= keep
    mean += share
    if tiny:
        mean += tiny[1]
    return mean


def _decayed(grad: Any, weights: Any, decay: float) -> Any:
    if not decay:
        return grad
    total = weights * decay
    total += grad
    return total


def _rate(owner: str, name: str, value: object) -> float:
    rate = need_number(owner, name, value)
    if not 0 <= rate < 1:
        raise ConfigError(f"{owner} needs `{name}` in [0, 1) but gets {value}")
    return rate


def _two_rates(owner: str, name: str, value: object) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ConfigError(f"{owner} needs two numbers for `{name}` but gets {value!r}")
    return _rate(owner, name, value[0]), _rate(owner, name, value[1])


class SGD(Optimizer):
    """`w -= lr * v`, where `v = momentum * v + g`; with `nesterov`, `w -= lr * (g + momentum * v)`.

    >>> import typedtensor as tt
    >>> w = tt.nn.parameter(tt.ones(2))
    >>> SGD({"w": w}, lr=0.25).step(w.trace().square().sum().backward())
    >>> w.tolist()
    [0.5, 0.5]
    """

    momentum = Setting(non_negative)
    nesterov = Setting(need_flag)

    @constructor
    def __init__(
        self,
        model: Model,
        lr: Rate = 1e-3,
        momentum: float = 0.0,
        *,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        allow_unused: bool = False,
    ) -> None:
        super().__init__(model, lr, weight_decay, allow_unused)
        self.momentum, self.nesterov = momentum, nesterov
        if nesterov and not momentum:
            raise ConfigError("SGD needs a `momentum` above 0 for `nesterov=True`; 0.9 is usual")

    def _state_names(self, settings: Settings) -> tuple[str, ...]:
        return ("momentum_buffer",) if settings["momentum"] else ()

    def _formula(self, settings: Settings, dtype: str | None, lr: float, n: float) -> Formula:
        tiny = _tiny(dtype, n)
        momentum = settings["momentum"]

        def formula(weights: Any, *others: Any) -> Sequence[Any]:
            *state, grad = others
            direction = grad = _decayed(grad, weights, settings["weight_decay"])
            if momentum:
                state[0] *= momentum
                state[0] += grad
                state[0] = _flushed(state[0], tiny)
                direction = grad + state[0] * momentum if settings["nesterov"] else state[0]
            weights -= direction * lr
            return weights, *state

        return formula


class Adam(Optimizer):
    """`w -= lr * m / (sqrt(v) + eps)`, for bias-corrected running means `m` of `g` and `v` of `g²`.

    `weight_decay` adds that multiple of the weights to the gradient.
    """

    betas = Setting(_two_rates)
    eps = Setting(non_negative)
    _decoupled: ClassVar[bool] = False

    @constructor
    def __init__(
        self,
        model: Model,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        allow_unused: bool = False,
    ) -> None:
        super().__init__(model, lr, weight_decay, allow_unused)
        self.betas, self.eps = betas, eps

    def _state_names(self, settings: Settings) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def _momentum_setting(self, momentum: float) -> Settings:
        return {"momentum": _rate("group", "momentum", momentum)}

    def _formula(self, settings: Settings, dtype: str | None, lr: float, n: float) -> Formula:
        tiny, decoupled = _tiny(dtype, n), self._decoupled
        (first, second), decay = settings["betas"], settings["weight_decay"]
        first = settings.get("momentum", first)
        # Both bias corrections are folded into two scalars, which leaves one division.
        root = (1 - second**n) ** 0.5
        size, eps = lr * root / (1 - first**n), settings["eps"] * root

        def formula(weights: Any, mean: Any, square: Any, grad: Any) -> Sequence[Any]:
            if decay and decoupled:
                weights *= 1 - lr * decay
            elif decay:
                grad = _decayed(grad, weights, decay)
            mean = _mean(mean, grad, first, tiny)
            square = _mean_square(square, grad, second, tiny)
            spread = square**0.5
            spread += eps
            change = mean / spread
            change *= size
            weights -= change
            return weights, mean, square

        return formula


class AdamW(Adam):
    """Adam, but `weight_decay` first scales the weights by `1 - lr * weight_decay`."""

    _decoupled = True

    @constructor
    def __init__(
        self,
        model: Model,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        allow_unused: bool = False,
    ) -> None:
        super().__init__(model, lr, betas, eps, weight_decay, allow_unused=allow_unused)


class RMSprop(Optimizer):
    """`w -= lr * g / (sqrt(v) + eps)`, for a running mean `v` of `g²` that starts at zero.

    `centered` takes the square of the running mean of `g` from `v`, and `momentum` accumulates
    the scaled gradient.
    """

    alpha = Setting(_rate)
    eps = Setting(non_negative)
    momentum = Setting(non_negative)
    centered = Setting(need_flag)

    @constructor
    def __init__(
        self,
        model: Model,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        allow_unused: bool = False,
    ) -> None:
        super().__init__(model, lr, weight_decay, allow_unused)
        self.alpha, self.eps, self.momentum, self.centered = alpha, eps, momentum, centered

    def _state_names(self, settings: Settings) -> tuple[str, ...]:
        centered, momentum = settings["centered"], bool(settings["momentum"])
        return "square_avg", *["grad_avg"] * centered, *["momentum_buffer"] * momentum

    def _formula(self, settings: Settings, dtype: str | None, lr: float, n: float) -> Formula:
        tiny = _tiny(dtype, n)
        alpha, momentum = settings["alpha"], settings["momentum"]

        def formula(weights: Any, square: Any, *others: Any) -> Sequence[Any]:
            *state, grad = others
            grad = _decayed(grad, weights, settings["weight_decay"])
            variance = square = _mean_square(square, grad, alpha, tiny)
            if settings["centered"]:
                state[0] = _mean(state[0], grad, alpha, tiny)
                variance = _magnitude(square - state[0] * state[0])
            spread = variance**0.5
            spread += settings["eps"]
            direction = grad / spread
            if momentum:
                state[-1] *= momentum
                state[-1] += direction
                direction = state[-1] = _flushed(state[-1], tiny)
            weights -= direction * lr
            return weights, square, *state

        return formula


def _magnitude(variance: Any) -> Any:
    """Under a steady gradient, rounding can leave a variance just below zero."""
    return Abs()(variance) if isinstance(variance, Value) else abs(variance)
