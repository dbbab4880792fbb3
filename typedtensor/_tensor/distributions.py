"""The distributions that tensors and initializers draw from."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._devices.dtypes import TO_NUMPY, DType, f32, name_of
from .._devices.random import stream
from .._errors import ConfigError
from .._shapes.dtypes import BOOL, FLOATS, INTEGER_RANGES
from .conversion import HostArray


@dataclass(frozen=True)
class Distribution:
    """`Standard()`, `Bernoulli(p)`, `Uniform(low, high)` or `Normal(mean, std)`.

    >>> import numpy as np, typedtensor as tt
    >>> die = tt.Distribution.Uniform(1, 7).convert(tt.i64).sampler(np.random.default_rng(0))
    >>> sorted({die.sample() for _ in range(100)})
    [1, 2, 3, 4, 5, 6]
    """

    Standard: ClassVar[type[_Standard]]
    Bernoulli: ClassVar[type[_Bernoulli]]
    Uniform: ClassVar[type[_Uniform]]
    Normal: ClassVar[type[_Normal]]

    dtype: type[DType] = field(default=f32, kw_only=True)
    """What `sampler` gives. A tensor that is filled from the distribution keeps its own dtype."""

    def convert(self, dtype: type[DType]) -> Self:
        """The same distribution over another dtype."""
        self._check(name_of(dtype))
        return replace(self, dtype=dtype)

    def sampler(self, rng: np.random.Generator | None = None) -> Sampler:
        """Something whose `sample()` draws one number from `rng`."""
        self._check(name_of(self.dtype))
        return Sampler(self, stream(rng))

    def _check(self, dtype: str | None) -> None:
        """Refuse a dtype that cannot hold the draws."""

    def _draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: str | None
    ) -> HostArray:
        raise ConfigError("choose a Distribution: Standard, Bernoulli, Uniform or Normal")


@dataclass(frozen=True)
class Sampler:
    distribution: Distribution
    rng: np.random.Generator

    def sample(self) -> Any:
        """One draw, as a Python number."""
        return self.distribution._draw(self.rng, (), name_of(self.distribution.dtype)).item()


@dataclass(frozen=True)
class _Standard(Distribution):
    """Floats on [0, 1); integers over their whole type."""

    def _draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: str | None
    ) -> HostArray:
        if dtype in FLOATS:
            return _Uniform(0.0, 1.0)._draw(rng, shape, dtype)
        span = INTEGER_RANGES[str(dtype)]
        return np.asarray(rng.integers(span.start, span.stop, shape, TO_NUMPY[dtype]))


@dataclass(frozen=True)
class _Bernoulli(Distribution):
    """1 with probability `p`, otherwise 0."""

    p: float

    def __post_init__(self) -> None:
        _need_finite("Bernoulli", p=self.p)
        if not 0 <= self.p <= 1:
            raise ConfigError(f"Bernoulli needs a probability p in [0, 1] but gets {self.p}")

    def _draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: str | None
    ) -> HostArray:
        return np.asarray(rng.random(shape) < self.p).astype(TO_NUMPY[dtype])


@dataclass(frozen=True)
class _Uniform(Distribution):
    """Evenly on [low, high). For an integer dtype the bounds lose their fractions."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _need_finite("Uniform", low=self.low, high=self.high)
        if not self.low < self.high:
            raise ConfigError(f"Uniform needs low < high but gets {self.low} and {self.high}")

    def convert(self, dtype: type[DType]) -> Self:
        low, high = self._bounds(name_of(dtype))
        return replace(self, low=low, high=high, dtype=dtype)

    def _check(self, dtype: str | None) -> None:
        self._bounds(dtype)

    def _bounds(self, dtype: str | None) -> tuple[float, float]:
        low: float
        high: float
        if dtype in FLOATS:
            with np.errstate(over="ignore"):
                low, high = np.array([self.low, self.high]).astype(TO_NUMPY[dtype]).tolist()
            fits = math.isfinite(low) and math.isfinite(high)
        else:
            low, high = int(self.low), int(self.high)
            fits = low in INTEGER_RANGES[str(dtype)] and high - 1 in INTEGER_RANGES[str(dtype)]
        if not fits or not low < high:
            raise ConfigError(f"Uniform({self.low}, {self.high}) is no range of {dtype} values")
        return low, high

    def _draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: str | None
    ) -> HostArray:
        low, high = self._bounds(dtype)
        kind = TO_NUMPY[dtype]
        if dtype not in FLOATS:
            return np.asarray(rng.integers(int(low), int(high), shape, kind))
        unit = np.asarray(rng.random(shape))
        draws = np.asarray(low * (1 - unit) + high * unit).astype(kind)
        # Rounding can reach `high`, which the range leaves out.
        below = np.nextafter(np.array(high).astype(kind), np.array(low).astype(kind))
        return np.asarray(np.minimum(draws, below))


@dataclass(frozen=True)
class _Normal(Distribution):
    """Drawn in f64 and then converted; integer dtypes saturate."""

    mean: float
    std: float

    def __post_init__(self) -> None:
        _need_finite("Normal", mean=self.mean, std=self.std)
        if self.std < 0:
            raise ConfigError(f"Normal needs a std of zero or more but gets {self.std}")

    def _check(self, dtype: str | None) -> None:
        if dtype == BOOL:
            raise ConfigError("Normal cannot draw bool_; use Bernoulli")

    def _draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: str | None
    ) -> HostArray:
        draws = rng.normal(self.mean, self.std, shape)
        if dtype not in FLOATS:
            span = INTEGER_RANGES[str(dtype)]
            draws = np.clip(draws, span.start, np.nextafter(float(span.stop), 0))
        with np.errstate(over="ignore"):
            return np.asarray(draws).astype(TO_NUMPY[dtype])


def _need_finite(name: str, **fields: object) -> None:
    for key, value in fields.items():
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise ConfigError(f"{name} needs a finite number for {key} but gets {value!r}")


for _variant in (_Standard, _Bernoulli, _Uniform, _Normal):
    _variant.__name__ = _variant.__name__.lstrip("_")
    _variant.__qualname__ = f"Distribution.{_variant.__name__}"
    setattr(Distribution, _variant.__name__, _variant)
