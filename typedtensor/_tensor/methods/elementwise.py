"""The methods and functions that work element by element."""

from __future__ import annotations

import operator
from typing import Any, Literal, Self

import numpy as np

from ..._devices.device import CPU
from ..._devices.random import stream
from ..._errors import ConfigError
from ..._ops import functions, pointwise, special
from ..._ops.arithmetic import Extremum, Where
from ..._ops.base import Concrete, Op, Value, from_host, scalar
from ..._ops.live import LiveFloat, is_live
from ..._ops.noise import Dropout
from ..._shapes import elementwise as rules
from ..._shapes.spec import Spec
from ..autodiff.untrained import untrained
from ..cell import CONSTANT
from ..core import Core, apply, need_operand, need_tensor, new
from ..spellings import explains_keywords, methods_explain_keywords
from ..staging.recording import FLOAT, RECORDER, live, require
from .numbers import in_single_precision, is_half_with_number, need_fill


@methods_explain_keywords
class Elementwise(Core):
    __slots__ = ()

    def _map(self, op: Op, *others: Core | Value) -> Self:
        result: Self = apply(op, self, *others)
        return result

    def relu(self) -> Self:
        """`max(x, 0)`. NaN passes through."""
        return self._map(functions.Relu())

    def sin(self) -> Self:
        """The sine of radians."""
        return self._map(functions.Sin())

    def cos(self) -> Self:
        """The cosine of radians."""
        return self._map(functions.Cos())

    def log(self) -> Self:
        """The natural logarithm."""
        return self._map(functions.Log())

    def ln(self) -> Self:
        """Another name for `log`."""
        rules.floating("ln", self._spec)
        return self.log()

    def exp(self) -> Self:
        """`e ** x`."""
        return self._map(functions.Exp())

    def log1p(self) -> Self:
        """`log(1 + x)`, exact near zero.

        >>> import typedtensor as tt
        >>> tt.tensor(1e-20, dtype=tt.f64).log1p().item()
        1e-20
        """
        return self._map(functions.Log1p())

    def expm1(self) -> Self:
        """`exp(x) - 1`, exact near zero.

        >>> import typedtensor as tt
        >>> tt.tensor(1e-20, dtype=tt.f64).expm1().item()
        1e-20
        """
        return self._map(functions.Expm1())

    def sigmoid(self) -> Self:
        """`1 / (1 + exp(-x))`."""
        return self._map(functions.Sigmoid())

    def tanh(self) -> Self:
        """The hyperbolic tangent."""
        return self._map(functions.Tanh())

    def lgamma(self) -> Self:
        """The logarithm of the size of the gamma function."""
        return self._map(special.Lgamma())

    def digamma(self) -> Self:
        """The derivative of `lgamma`."""
        rules.floating("digamma", self._spec)
        return self.polygamma(0)

    def polygamma(self, n: int) -> Self:
        """Derivative number `n` of `digamma`."""
        if type(n) is not int or not 0 <= n <= 170:
            raise ConfigError(f"polygamma needs an integer order from 0 to 170 but gets {n!r}")
        return self._map(special.Polygamma(n))

    def erfinv(self) -> Self:
        """The inverse of `erf`."""
        return self._map(special.Erfinv())

    def square(self) -> Self:
        """`x * x`."""
        return self._map(pointwise.Square())

    def sqrt(self) -> Self:
        """The square root. Its slope at zero is inf."""
        return self._map(functions.Sqrt())

    def rsqrt(self) -> Self:
        """`1 / sqrt(x)`."""
        return self._map(pointwise.Rsqrt())

    def abs(self) -> Self:
        """The magnitude. Its slope at zero is zero."""
        return self._map(functions.Abs())

    def __abs__(self) -> Self:
        return self.abs()

    def sign(self) -> Self:
        """-1, 0 or 1. NaN gives 0."""
        return self._map(functions.Sign())

    def floor(self) -> Self:
        """Rounded down. Like `ceil` and `round`, it keeps the dtype and has slope zero.

        >>> import typedtensor as tt
        >>> tt.tensor([1.5, -1.5]).floor().tolist()
        [1.0, -2.0]
        """
        return self._map(functions.Floor())

    def ceil(self) -> Self:
        """Rounded up.

        >>> import typedtensor as tt
        >>> tt.tensor([1.5, -1.5]).ceil().tolist()
        [2.0, -1.0]
        """
        return self._map(functions.Ceil())

    def round(self) -> Self:
        """The nearest whole number, or of two the even one.

        >>> import typedtensor as tt
        >>> tt.tensor([0.5, 1.5, 2.7]).round().tolist()
        [0.0, 2.0, 3.0]
        """
        return self._map(functions.Round())

    def isnan(self) -> Any:
        """A mask of the elements that are NaN.

        >>> import typedtensor as tt
        >>> tt.tensor([-1.0, 0.0, 1.0]).log().isnan().tolist()
        [True, False, False]
        """
        return apply(pointwise.IsNan(), self)

    def isfinite(self) -> Any:
        """A mask of the elements that are neither NaN nor infinite.

        >>> import typedtensor as tt
        >>> tt.tensor([-1.0, 0.0, 1.0]).log().isfinite().tolist()
        [False, False, True]
        """
        return apply(pointwise.IsFinite(), self)

    def erf(self) -> Self:
        """The error function."""
        return self._map(functions.Erf())

    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> Self:
        """`x` times the normal distribution function of `x`, or GPT-2's `"tanh"` form of that."""
        return self._map(pointwise.gelu("gelu", approximate))

    def silu(self) -> Self:
        """`x * sigmoid(x)`."""
        return self._map(pointwise.Silu())

    def softplus(self) -> Self:
        """`log(1 + exp(x))`, without overflow."""
        return self._map(pointwise.Softplus())

    def leaky_relu(self, negative_slope: float = 0.01) -> Self:
        """`x` where it is positive, and `negative_slope * x` elsewhere."""
        rules.floating("leaky_relu", self._spec)
        if is_half_with_number(self, negative_slope):
            result: Self = in_single_precision(self, lambda x: x.leaky_relu(negative_slope))
            return result
        return self._map(pointwise.LeakyRelu(), need_operand("leaky_relu", negative_slope, self))

    def clamp(self, min: Any = None, max: Any = None) -> Self:
        """Limit each element to bounds that are numbers or tensors. Either may be left out.

        >>> import typedtensor as tt
        >>> tt.tensor([-3.0, 0.5]).clamp(0.0, 1.0).tolist()
        [0.0, 0.5]
        """
        rules.numeric("clamp", self._spec)
        bounds = [need_operand("clamp", bound, self) for bound in (min, max) if bound is not None]
        if not bounds:
            raise ConfigError("clamp needs a `min`, a `max` or both")
        if len(bounds) == 1:
            return self._map(pointwise.Limit("maximum" if max is None else "minimum"), *bounds)
        if all(isinstance(bound, int | float | LiveFloat) for bound in (min, max)):
            require("clamp needs min <= max", operator.le, min, max)
        return self._map(pointwise.Clamp(), *bounds)

    def nans_to(self, value: float) -> Self:
        """`value` in place of each NaN. Infinities stay."""
        rules.floating("nans_to", self._spec)
        return self._map(pointwise.NansTo(), need_fill("nans_to", value, self))

    def value_mask(self, mask: Core, value: float) -> Self:
        """`value` wherever `mask`, of this shape and dtype, equals `value`."""
        fill = need_operand("value_mask", value, self)
        return self._map(pointwise.ValueMask(), need_tensor("value_mask", mask), fill)

    def masked_fill(self, mask: Core, value: Any) -> Any:
        """`value` wherever the boolean `mask`, broadcast to this shape, is true."""
        fill = need_fill("masked_fill", value, self)
        return self._map(pointwise.MaskedFill(), need_tensor("masked_fill", mask), fill)

    def dropout(self, p: float = 0.5, rng: np.random.Generator | None = None) -> Self:
        """With a tape, zero each element with probability `p` and scale the rest by `1 / (1 - p)`.

        Without a tape it changes nothing, and draws nothing.
        """
        need_probability("dropout", p)
        rules.floating("dropout", self._spec)
        source = stream(rng)
        if self._owns_tape:
            return self._dropped(p, source)
        return untrained(self, "dropout") if is_live(p) or p else self

    def _dropped(self, p: float, rng: np.random.Generator) -> Self:
        rate = Value(FLOAT, self._cell.value.device).like(p)
        return self._map(Dropout(), rate, noise_key(self, rng))


def noise_key(beside: Core, rng: np.random.Generator | None) -> Value:
    """A key for `Noise`, drawn anew whenever the op on `beside` runs."""
    held, source, recorder = beside._cell.value, stream(rng), RECORDER.get()
    # A draw in the middle of a plan is made where the plan runs, to keep its place in the order.
    device = CPU if recorder is None or recorder.draws_ahead else held.device

    def draw() -> Concrete:
        return from_host(np.array(source.integers(2**63), np.int64), device)

    return live(draw, Spec((), "i64"), device, near=held).to(held.device)


def need_probability(op: str, p: float) -> None:
    require(f"{op} needs a probability in [0, 1]", lambda p: (p >= 0) & (p <= 1), p)


def minimum(a: Any, b: Any) -> Any:
    """The smaller of each pair. NaN passes through, and a tie shares the gradient."""
    return apply(Extremum("minimum"), *pair("minimum", a, b))


def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair. NaN passes through, and a tie shares the gradient."""
    return apply(Extremum("maximum"), *pair("maximum", a, b))


@explains_keywords
def where(condition: Core, a: Any, b: Any) -> Any:
    """`a` where `condition` is true and `b` elsewhere. Either may be a number."""
    device = need_tensor("where", condition)._cell.value.device
    if not isinstance(a, Core) and not isinstance(b, Core):
        plain = [x.item() if isinstance(x, np.generic) else x for x in (a, b)]
        kinds = [0.0 if is_live(x) else x for x in plain]
        model = new(scalar(0, rules.scalar_dtype(*kinds), device), CONSTANT)
        return apply(Where(), condition, *(need_fill("where", x, model) for x in (a, b)))
    beside = a if isinstance(a, Core) else b
    return apply(Where(), condition, need_fill("where", a, beside), need_fill("where", b, beside))


def pair(op: str, a: object, b: object) -> tuple[Core | Value, Core | Value]:
    beside = a if isinstance(a, Core) else need_tensor(op, b)
    return need_operand(op, a, beside), need_operand(op, b, beside)
