"""The less common methods and functions that work element by element."""

from __future__ import annotations

from typing import Any, Self

from ..._ops import activations, functions, pairwise, pointwise, trigonometry
from ..._shapes import elementwise as rules
from ..._shapes.dtypes import LARGEST, common
from ..core import Core, apply, integers, need_tensor
from ..spellings import explains_keywords, methods_explain_keywords
from .elementwise import Elementwise, pair
from .numbers import need_fill, setting


@methods_explain_keywords
class Special(Elementwise):
    __slots__ = ()

    def tan(self) -> Self:
        """The tangent of radians."""
        return self._map(trigonometry.Tan())

    def asin(self) -> Self:
        """The angle from -π/2 to π/2 that has this sine."""
        return self._map(trigonometry.Asin())

    def acos(self) -> Self:
        """The angle from 0 to π that has this cosine."""
        return self._map(trigonometry.Acos())

    def atan(self) -> Self:
        """The angle from -π/2 to π/2 that has this tangent."""
        return self._map(trigonometry.Atan())

    def sinh(self) -> Self:
        """The hyperbolic sine."""
        return self._map(trigonometry.Sinh())

    def cosh(self) -> Self:
        """The hyperbolic cosine."""
        return self._map(trigonometry.Cosh())

    def asinh(self) -> Self:
        """The inverse of `sinh`."""
        return self._map(trigonometry.Asinh())

    def acosh(self) -> Self:
        """The inverse of `cosh`."""
        return self._map(trigonometry.Acosh())

    def atanh(self) -> Self:
        """The inverse of `tanh`."""
        return self._map(trigonometry.Atanh())

    def log2(self) -> Self:
        """The logarithm to base 2."""
        return self._map(functions.Log2())

    def log10(self) -> Self:
        """The logarithm to base 10."""
        return self._map(functions.Log10())

    def exp2(self) -> Self:
        """`2 ** x`."""
        return self._map(pointwise.Exp2())

    def trunc(self) -> Self:
        """Rounded towards zero."""
        return self._map(pointwise.Trunc())

    def selu(self) -> Self:
        """The scaled `ELU` that keeps a mean of 0 and a variance of 1."""
        return self._map(activations.Selu())

    def logsigmoid(self) -> Self:
        """`log(sigmoid(x))`, exact far below zero."""
        return self._map(activations.LogSigmoid())

    def hardsigmoid(self) -> Self:
        """`(x + 3) / 6`, limited to 0 and 1."""
        return self._map(activations.HardSigmoid())

    def hardswish(self) -> Self:
        """`x * hardsigmoid(x)`."""
        return self._map(activations.HardSwish())

    def glu(self, axis: int = -1) -> Any:
        """The first half of `axis`, times the sigmoid of the second half."""
        return apply(activations.Glu(*integers("glu", (axis,), "axes")), self)

    def logit(self, eps: float | None = None) -> Self:
        """`log(x / (1 - x))`. With `eps`, `x` is first limited to `eps` and `1 - eps`."""
        margin = [] if eps is None else [setting("logit", "eps", eps, self)]
        return self._map(pointwise.Logit(), *margin)

    def isinf(self) -> Any:
        """A mask of the elements that are inf or -inf."""
        return apply(pointwise.IsInf(), self)

    def nan_to_num(
        self, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
    ) -> Self:
        """Numbers in place of NaN, inf and -inf. For the last two the default is the dtype's limit.

        >>> import typedtensor as tt
        >>> tt.tensor([-1.0, 0.0, 1.0]).log().nan_to_num(7.0, neginf=-9.0).tolist()
        [7.0, -9.0, 0.0]
        """
        limit = LARGEST[rules.floating("nan_to_num", self._spec).dtype]
        fills = nan, limit if posinf is None else posinf, -limit if neginf is None else neginf
        return self._map(pointwise.NanToNum(), *(need_fill("nan_to_num", x, self) for x in fills))


def atan2(a: Any, b: Any) -> Any:
    """The angle, from -π to π, of the point whose y is `a` and whose x is `b`."""
    return apply(trigonometry.Atan2(), *pair("atan2", a, b))


def logaddexp(a: Any, b: Any) -> Any:
    """`log(exp(a) + exp(b))`, without overflow."""
    return apply(pairwise.LogAddExp(), *pair("logaddexp", a, b))


def xlogy(a: Any, b: Any) -> Any:
    """`a * log(b)`, but zero where `a` is zero."""
    return apply(pairwise.Xlogy(), *pair("xlogy", a, b))


def fmod(a: Any, b: Any) -> Any:
    """What is left of `a` after division by `b`. It has the sign of `a`; `%` has that of `b`."""
    return apply(pairwise.TruncatedRemainder(), *pair("fmod", a, b))


def lerp(start: Any, end: Any, weight: Any) -> Any:
    """`start + weight * (end - start)`.

    >>> import typedtensor as tt
    >>> tt.lerp(tt.zeros(2), tt.tensor([4.0, 8.0]), 0.25).tolist()
    [1.0, 2.0]
    """
    ends = pair("lerp", start, end)
    beside = start if isinstance(start, Core) else end
    if isinstance(weight, Core):
        common("lerp", beside._spec, weight._spec)
        return apply(pairwise.Lerp(), *ends, weight)
    return apply(pairwise.Lerp(), *ends, setting("lerp", "weight", weight, beside))


@explains_keywords
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """A mask of where `abs(a - b) <= atol + rtol * abs(b)`, or the two are equal."""
    operands, beside = pair("isclose", a, b), a if isinstance(a, Core) else b
    limits = setting("isclose", "rtol", rtol, beside), setting("isclose", "atol", atol, beside)
    return apply(pairwise.IsClose(bool(equal_nan)), *operands, *limits)


@explains_keywords
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def equal(a: Any, b: Any) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    rules.equal(need_tensor("equal", a)._spec, need_tensor("equal", b)._spec)
    return bool(a.shape == b.shape and (a == b).all())
