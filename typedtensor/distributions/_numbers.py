"""The distributions that draw one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NoReturn

from .._devices.dtypes import DType, f64
from .._errors import ConfigError
from .._ops import laws
from .._tensor.core import need_tensor
from .._tensor.creation import randn_like, tensor, zeros_like
from .._tensor.methods.indexing import categorical
from .._tensor.tensor import AnyTensor
from ._distribution import DT, Distribution, N, Parameter, Rng, S, Tp, WithMoments, no_rsample


class Normal(WithMoments[S, Tp, DT]):
    """With mean `loc` and standard deviation `scale`.

    >>> import typedtensor as tt
    >>> q = tt.distributions.Normal(tt.zeros(4, 2), 0.5)
    >>> q.log_prob(q.rsample(10)).shape
    (10, 4, 2)
    """

    def __init__(self, loc: Parameter, scale: Parameter, *, validate_args: bool = True) -> None:
        super().__init__(laws.Normal, loc, scale, validate_args=validate_args)

    @property
    def loc(self) -> Any:
        return self._parameter(0)

    @property
    def scale(self) -> Any:
        return self._parameter(1)

    def _noise(self, blank: Any, dtype: type[DType], rng: Rng) -> Any:
        return randn_like(blank, dtype=dtype, rng=rng)


class Laplace(WithMoments[S, Tp, DT]):
    """With a density in proportion to `exp(-abs(x - loc) / scale)`."""

    def __init__(self, loc: Parameter, scale: Parameter, *, validate_args: bool = True) -> None:
        super().__init__(laws.Laplace, loc, scale, validate_args=validate_args)

    @property
    def loc(self) -> Any:
        return self._parameter(0)

    @property
    def scale(self) -> Any:
        return self._parameter(1)


class Uniform(WithMoments[S, Tp, DT]):
    """Evenly from `low` to `high`. Both ends have that density, as rounding can reach them."""

    def __init__(self, low: Parameter, high: Parameter, *, validate_args: bool = True) -> None:
        super().__init__(laws.Uniform, low, high, validate_args=validate_args)

    @property
    def low(self) -> Any:
        return self._parameter(0)

    @property
    def high(self) -> Any:
        return self._parameter(1)


class Gamma(WithMoments[S, Tp, DT]):
    """With a density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    _positive_draws = True

    def __init__(
        self, concentration: Parameter, rate: Parameter, *, validate_args: bool = True
    ) -> None:
        super().__init__(laws.Gamma, concentration, rate, validate_args=validate_args)

    @property
    def concentration(self) -> Any:
        return self._parameter(0)

    @property
    def rate(self) -> Any:
        return self._parameter(1)


class Beta(WithMoments[S, Tp, DT]):
    """In proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    _noises = 2
    _positive_draws = _draws_below_one = True

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, *, validate_args: bool = True
    ) -> None:
        super().__init__(laws.Beta, concentration1, concentration0, validate_args=validate_args)

    @property
    def concentration1(self) -> Any:
        return self._parameter(0)

    @property
    def concentration0(self) -> Any:
        return self._parameter(1)


def _one_of(name: str, probs: object, logits: object) -> object:
    if (probs is None) == (logits is None):
        raise ConfigError(f"{name} needs either `probs` or `logits`")
    return logits if probs is None else probs


class Bernoulli(WithMoments[S, Tp, DT]):
    """1 with the chance `probs`, or `sigmoid(logits)`, and otherwise 0, as floats.

    Prefer `logits`: a sigmoid can round to 1, and then the `log_prob` of a 0 is -inf.
    """

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        *,
        validate_args: bool = True,
    ) -> None:
        law = laws.Bernoulli if logits is None else laws.BernoulliOfLogits
        super().__init__(law, _one_of("Bernoulli", probs, logits), validate_args=validate_args)

    @property
    def probs(self) -> Any:
        return self._moment("mean")

    @property
    def logits(self) -> Any:
        return self._moment("logits")

    def rsample(
        self, sample_shape: int | Sequence[int] = (), *more: int, rng: Rng = None
    ) -> NoReturn:
        """A `TapeError`: no gradient passes through a choice."""
        raise no_rsample("Bernoulli")


class Categorical(Distribution[S, Tp, DT], Generic[S, N, Tp, DT]):
    """A class of the last axis, as i64, in proportion to `probs` or to `exp(logits)`.

    A logit of -inf hides its class, also from `entropy` and `kl_divergence`.
    """

    def __init__(
        self,
        probs: AnyTensor | None = None,
        logits: AnyTensor | None = None,
        *,
        validate_args: bool = True,
    ) -> None:
        law = laws.Categorical if logits is None else laws.CategoricalOfLogits
        given = need_tensor("Categorical", _one_of("Categorical", probs, logits))
        super().__init__(law, given, validate_args=validate_args)

    @property
    def probs(self) -> Any:
        """They sum to 1."""
        return self._moment("probs")

    @property
    def logits(self) -> Any:
        """The logarithms of `probs`."""
        return self._moment("logits")

    def log_prob(self, value: Parameter) -> Any:
        """The logarithm of the chance of each class in `value`."""
        if isinstance(value, int):
            value = tensor(value, device=self._parameters()[0].device)
        return super().log_prob(value)

    def rsample(
        self, sample_shape: int | Sequence[int] = (), *more: int, rng: Rng = None
    ) -> NoReturn:
        """A `TapeError`: no gradient passes through a choice."""
        raise no_rsample("Categorical")

    def _drawn(self, parameters: list[Any], blank: Any, rng: Rng) -> Any:
        [given] = parameters
        logits = given if self._law is laws.CategoricalOfLogits else given.astype(f64).log()
        return categorical(logits + zeros_like(blank, dtype=logits.dtype), rng=rng)
