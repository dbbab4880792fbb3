"""The formulas of each family of distributions, on values. `distributions` makes ops of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Final, Self, TypeAlias, dataclass_transform

from .arithmetic import Where
from .base import Value
from .diagonals import Diagonal
from .functions import Abs, Exp, Log, Log1p, Sigmoid, Sign
from .gathering import GatherLast
from .pointwise import Softplus
from .products import Product
from .solving import SolveTriangular, System, lower
from .special import Lgamma, LogGammaQuantile, Polygamma
from .statistics import LogSoftmax, Softmax

Faults: TypeAlias = dict[str, Value]
"""For each thing that is needed, the mask of the places that lack it."""

_LOG_TWO_PI: Final = math.log(2 * math.pi)
_log, _exp, _lgamma, _digamma = Log(), Exp(), Lgamma(), Polygamma(0)


@dataclass_transform()
class Law:
    """A family with its parameters, which are the fields. Results may be left to broadcast."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False)

    def invalid(self) -> Faults:
        raise NotImplementedError

    def outside(self, x: Value) -> Faults:
        """Of the values that are given to `log_prob`."""
        return {}

    def log_prob(self, x: Value) -> Value:
        """`x` has the whole batch's shape."""
        raise NotImplementedError

    def divergence(self, other: Any) -> Value:
        raise NotImplementedError

    def drawn(self, *noise: Any) -> Value:
        """A sample, as a differentiable function of the parameters and of noise in its shape."""
        raise NotImplementedError


def _positive(**parameters: Value) -> Faults:
    return {f"`{name}` above zero": ~(x > 0) for name, x in parameters.items()}


def _numbers(**parameters: Value) -> Faults:
    return {f"`{name}` without NaN": x.differs(x) for name, x in parameters.items()}


def _times_log(weight: Value, x: Value) -> Value:
    """`weight * log(x)`, where 0 log 0 is 0."""
    return weight * _log(Where()(weight.equals(0) & x.equals(0), x.like(1), x))


def _weighted(weight: Value, logarithm: Value) -> Value:
    """Their product, where 0 times an infinite logarithm is 0."""
    return weight * logarithm.where(weight.differs(0) | (Abs()(logarithm) < math.inf))


def _log_of_chance(p: Value) -> Value:
    """`log(p)`, with no gradient where `p` is zero."""
    return Where()(p.equals(0), p.like(-math.inf), _log(p.or_one()))


def _log_gamma_draw(concentration: Value, uniform: Value) -> Value:
    """The logarithm of a Gamma(concentration, 1) draw, which itself may underflow."""
    log_a = _log(concentration.astype("f64")).broadcast_to(*uniform.shape)
    return LogGammaQuantile()(log_a, _inside(uniform)).astype(concentration.dtype)


def _inside(uniform: Value) -> Value:
    """An f64 draw from [0, 1), moved into (0, 1)."""
    return Where()(uniform.equals(0), uniform.like(2.0**-54), uniform)


def _total(x: Value, keepdims: bool = False) -> Value:
    return x.sum((-1,), keepdims)


class Normal(Law):
    loc: Value
    scale: Value
    name = "Normal"

    def invalid(self) -> Faults:
        return _numbers(loc=self.loc) | _positive(scale=self.scale)

    def mean(self) -> Value:
        return self.loc

    def variance(self) -> Value:
        return self.scale * self.scale

    def entropy(self) -> Value:
        return _log(self.scale) + (_LOG_TWO_PI + 1) / 2

    def log_prob(self, x: Value) -> Value:
        z = (x - self.loc) / self.scale
        return z * z * -0.5 - (_log(self.scale) + _LOG_TWO_PI / 2)

    def divergence(self, other: Self) -> Value:
        ratio, z = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (ratio * ratio + z * z - 1) * 0.5 - _log(ratio)

    def drawn(self, normal: Value) -> Value:
        return self.loc + self.scale * normal


class Laplace(Law):
    loc: Value
    scale: Value
    name = "Laplace"

    def invalid(self) -> Faults:
        return _numbers(loc=self.loc) | _positive(scale=self.scale)

    def mean(self) -> Value:
        return self.loc

    def variance(self) -> Value:
        return self.scale * self.scale * 2

    def entropy(self) -> Value:
        return _log(self.scale * 2) + 1

    def log_prob(self, x: Value) -> Value:
        return -(Abs()(x - self.loc) / self.scale + _log(self.scale * 2))

    def divergence(self, other: Self) -> Value:
        ratio, gap = self.scale / other.scale, Abs()(self.loc - other.loc)
        return gap / other.scale + ratio * _exp(-gap / self.scale) - _log(ratio) - 1

    def drawn(self, uniform: Value) -> Value:
        centred = _inside(uniform) * 2 - 1
        unit = Sign()(centred) * Log1p()(-Abs()(centred))
        return self.loc - self.scale * unit.astype(self.loc.dtype)


class Uniform(Law):
    low: Value
    high: Value
    name = "Uniform"

    def invalid(self) -> Faults:
        return {"`low` below `high`": ~(self.low < self.high)}

    def outside(self, x: Value) -> Faults:
        return {"values from `low` to `high`": (x < self.low) | (x > self.high)}

    def mean(self) -> Value:
        return (self.low + self.high) * 0.5

    def variance(self) -> Value:
        return (self.high - self.low) ** 2 / 12

    def entropy(self) -> Value:
        return _log(self.high - self.low)

    def log_prob(self, x: Value) -> Value:
        [outside] = self.outside(x).values()
        flat = Where()(x.equals(x), -self.entropy(), x)
        return Where()(outside, x.like(-math.inf), flat)

    def divergence(self, other: Self) -> Value:
        beyond = (self.low < other.low) | (self.high > other.high)
        return Where()(beyond, self.low.like(math.inf), other.entropy() - self.entropy())

    def drawn(self, uniform: Value) -> Value:
        low, high = self.low.astype("f64"), self.high.astype("f64")
        return (low + (high - low) * uniform).astype(self.low.dtype)


class Gamma(Law):
    concentration: Value
    rate: Value
    name = "Gamma"

    def invalid(self) -> Faults:
        return _positive(concentration=self.concentration, rate=self.rate)

    def outside(self, x: Value) -> Faults:
        return {"values of zero or more": x < 0}

    def mean(self) -> Value:
        return self.concentration / self.rate

    def variance(self) -> Value:
        return self.mean() / self.rate

    def entropy(self) -> Value:
        a = self.concentration
        return a - _log(self.rate) + _lgamma(a) + (1 - a) * _digamma(a)

    def log_prob(self, x: Value) -> Value:
        a = self.concentration
        return a * _log(self.rate) - _lgamma(a) + _times_log(a - 1, x) - self.rate * x

    def divergence(self, other: Self) -> Value:
        a, b, ratio = self.concentration, other.concentration, other.rate / self.rate
        return (a - b) * _digamma(a) + _lgamma(b) - _lgamma(a) + a * (ratio - 1) - b * _log(ratio)

    def drawn(self, uniform: Value) -> Value:
        return _exp(_log_gamma_draw(self.concentration, uniform) - _log(self.rate))


class Beta(Law):
    concentration1: Value
    concentration0: Value
    name = "Beta"

    def invalid(self) -> Faults:
        return _positive(concentration1=self.concentration1, concentration0=self.concentration0)

    def outside(self, x: Value) -> Faults:
        return {"values from 0 to 1": (x < 0) | (x > 1)}

    def mean(self) -> Value:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def variance(self) -> Value:
        a, b = self.concentration1, self.concentration0
        return self.mean() * (b / (a + b)) / (a + b + 1)

    def _cross_entropy(self, c: Value, d: Value) -> Value:
        """With Beta(c, d)."""
        a, b = self.concentration1, self.concentration0
        whole = _digamma(a + b)
        return _log_beta(c, d) - (c - 1) * (_digamma(a) - whole) - (d - 1) * (_digamma(b) - whole)

    def entropy(self) -> Value:
        return self._cross_entropy(self.concentration1, self.concentration0)

    def log_prob(self, x: Value) -> Value:
        a, b = self.concentration1, self.concentration0
        return _times_log(a - 1, x) + _times_log(b - 1, 1 - x) - _log_beta(a, b)

    def divergence(self, other: Self) -> Value:
        return self._cross_entropy(other.concentration1, other.concentration0) - self.entropy()

    def drawn(self, first: Value, second: Value) -> Value:
        a, b = self.concentration1, self.concentration0
        return Sigmoid()(_log_gamma_draw(a, first) - _log_gamma_draw(b, second))


def _log_beta(a: Value, b: Value) -> Value:
    return _lgamma(a) + _lgamma(b) - _lgamma(a + b)


class Dirichlet(Law):
    concentration: Value
    name = "Dirichlet"

    def invalid(self) -> Faults:
        return _positive(concentration=self.concentration)

    def outside(self, x: Value) -> Faults:
        return {  # The sum's tolerance admits samples that were rounded to bf16.
            "values of zero or more": x < 0,
            "values that sum to 1 along the last axis": Abs()(_total(x) - 1) > 2.0**-7,
        }

    def mean(self) -> Value:
        return self.concentration / _total(self.concentration, True)

    def variance(self) -> Value:
        return self.mean() * (1 - self.mean()) / (_total(self.concentration, True) + 1)

    def _log_volume(self) -> Value:
        return _total(_lgamma(self.concentration)) - _lgamma(_total(self.concentration))

    def _cross_entropy(self, other: Self) -> Value:
        mean_log = _digamma(self.concentration) - _digamma(_total(self.concentration, True))
        return other._log_volume() - _total((other.concentration - 1) * mean_log)

    def entropy(self) -> Value:
        return self._cross_entropy(self)

    def log_prob(self, x: Value) -> Value:
        return _total(_times_log(self.concentration - 1, x)) - self._log_volume()

    def divergence(self, other: Self) -> Value:
        return self._cross_entropy(other) - self.entropy()

    def drawn(self, uniform: Value) -> Value:
        return Softmax(-1)(_log_gamma_draw(self.concentration, uniform))


class MultivariateNormal(Law):
    loc: Value
    factor: Value
    name = "MultivariateNormal"

    def invalid(self) -> Faults:
        return _numbers(loc=self.loc) | {
            "a lower triangular `scale_tril`": self.factor.differs(lower(self.factor)),
            "`scale_tril` with a diagonal above zero": ~(Diagonal()(self.factor) > 0),
        }

    def mean(self) -> Value:
        return self.loc

    def variance(self) -> Value:
        return _total(lower(self.factor) ** 2)

    def scale_tril(self) -> Value:
        return lower(self.factor)

    def covariance_matrix(self) -> Value:
        return self.scale_tril() @ self.scale_tril().mT

    def _width(self) -> Value:
        return self.loc.like(self.loc.shape[-1])

    def _half_log_det(self) -> Value:
        return _total(_log(Diagonal()(self.factor)))

    def _whitened_square(self, x: Value, vectors: bool) -> Value:
        z = System(SolveTriangular(self.name, False), vectors)(self.factor, x)
        return (z * z).sum((-1,) if vectors else (-2, -1))

    def entropy(self) -> Value:
        return self._half_log_det() + self._width() * ((_LOG_TWO_PI + 1) / 2)

    def log_prob(self, x: Value) -> Value:
        constant = self._half_log_det() + self._width() * (_LOG_TWO_PI / 2)
        return self._whitened_square(x - self.loc, True) * -0.5 - constant

    def divergence(self, other: Self) -> Value:
        spread = other._whitened_square(lower(self.factor), False)
        shift = other._whitened_square(self.loc - other.loc, True)
        volume = other._half_log_det() - self._half_log_det()
        return (spread + shift - self.loc.shape[-1]) * 0.5 + volume

    def drawn(self, normal: Value) -> Value:
        rows = normal.reshape(*normal.shape[:-1], 1, normal.shape[-1])
        return self.loc + Product()(rows, lower(self.factor).mT).reshape(*normal.shape)


class Bernoulli(Law):
    given: Value
    name = "Bernoulli"

    def invalid(self) -> Faults:
        return {"`probs` from 0 to 1": ~((self.given >= 0) & (self.given <= 1))}

    def outside(self, x: Value) -> Faults:
        x = x.astype(self.given.dtype)
        return {"values of 0 or 1": x.differs(0) & x.differs(1)}

    def _chances(self) -> tuple[Value, Value]:
        """Of a one, and of a zero."""
        return self.given, 1 - self.given

    def _logarithms(self) -> tuple[Value, Value]:
        p = self.given
        return _log_of_chance(p), Where()(p < 1, Log1p()(-p.where(p < 1)), p - math.inf)

    def mean(self) -> Value:
        return self._chances()[0]

    def logits(self) -> Value:
        of_one, of_zero = self._logarithms()
        return of_one - of_zero

    def variance(self) -> Value:
        one, zero = self._chances()
        return one * zero

    def _expected_log(self, one: Value, zero: Value) -> Value:
        of_one, of_zero = self._logarithms()
        return _weighted(one, of_one) + _weighted(zero, of_zero)

    def entropy(self) -> Value:
        return -self._expected_log(*self._chances())

    def log_prob(self, x: Value) -> Value:
        x = x.astype(self.given.dtype)
        return self._expected_log(x, 1 - x)

    def divergence(self, other: Self) -> Value:
        return -other._expected_log(*self._chances()) - self.entropy()

    def drawn(self, uniform: Value) -> Value:
        return (uniform < self.mean().astype("f64")).astype(self.given.dtype)


class BernoulliOfLogits(Bernoulli):
    def invalid(self) -> Faults:
        return _numbers(logits=self.given)

    def _chances(self) -> tuple[Value, Value]:
        return Sigmoid()(self.given), Sigmoid()(-self.given)

    def _logarithms(self) -> tuple[Value, Value]:
        return -Softplus()(-self.given), -Softplus()(self.given)

    def logits(self) -> Value:
        return self.given


class Categorical(Law):
    given: Value
    name = "Categorical"

    def invalid(self) -> Faults:
        total = _total(self.given)
        return {
            "`probs` of zero or more (name `logits=` if you mean those)": self.given < 0,
            "`probs` with a finite sum above zero": ~((total > 0) & (total < math.inf)),
        }

    def probs(self) -> Value:
        return self.given / _total(self.given, True)

    def logits(self) -> Value:
        return _log_of_chance(self.probs())

    def entropy(self) -> Value:
        return -_total(_weighted(self.probs(), self.logits()))

    def log_prob(self, x: Value) -> Value:
        logits = self.logits().broadcast_to(*x.shape, self.given.shape[-1])
        return GatherLast("Categorical.log_prob: class")(logits, x)

    def divergence(self, other: Self) -> Value:
        probs = self.probs()
        return _total(_weighted(probs, self.logits()) - _weighted(probs, other.logits()))


class CategoricalOfLogits(Categorical):
    def invalid(self) -> Faults:
        return {
            "`logits` without NaN or inf": ~(self.given < math.inf),
            "a logit above -inf in each row": _total(self.given > -math.inf).equals(0),
        }

    def probs(self) -> Value:
        return Softmax(-1)(self.given)

    def logits(self) -> Value:
        return LogSoftmax(-1)(self.given)
