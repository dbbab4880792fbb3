"""Initializers: frozen values that say how to fill a new parameter, and their JSON form."""

from __future__ import annotations

import json
import math
import os
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np

from .._checkpoint.atomic import replacing
from .._devices.device import CPU
from .._devices.dtypes import TO_NUMPY, DType, f32, name_of
from .._devices.naming import get_device
from .._devices.random import stream
from .._errors import ConfigError, ShapeError
from .._ops.base import from_host
from .._shapes import modules as rules
from .._shapes.dims import show
from .._shapes.dtypes import need_float
from .._state.places import note_if_transient
from .._state.variables import need_eager
from .._tensor.cell import Cell
from .._tensor.conversion import HostArray
from .._tensor.core import integers, wrap
from .._tensor.creation import Rng
from .._tensor.distributions import Distribution
from ._json import read_variant
from ._settings import need_count, need_flag, need_number


@dataclass(frozen=True)
class _Request:
    """The parameter that is being made."""

    shape: tuple[int, ...]
    dtype: str
    fan_in: int | None
    fan_out: int | None
    rng: np.random.Generator

    def fan(self, owner: Initializer, out: bool) -> int:
        given = self.fan_out if out else self.fan_in
        if given is not None:
            return given
        if len(self.shape) < 2:
            raise ShapeError(
                f"{type(owner).__name__} reads the fans from a shape [out, in, ...] but gets "
                f"{show(self.shape)}; pass `fan_{'out' if out else 'in'}=` to `init_with`"
            )
        return self.shape[0 if out else 1] * math.prod(self.shape[2:])

    def full(self, value: float) -> HostArray:
        return np.full(self.shape, value)

    def uniform(self, low: float, high: float) -> HostArray:
        if low == high:
            return self.full(high)
        return Distribution.Uniform(low, high)._draw(self.rng, self.shape, self.dtype)

    def normal(self, mean: float, std: float) -> HostArray:
        return Distribution.Normal(mean, std)._draw(self.rng, self.shape, self.dtype)


@dataclass(frozen=True)
class Initializer:
    """How to fill a new parameter. Every layer takes one as `weight_init=` or `bias_init=`.

    >>> Constant(0.5).init(2).tolist()
    [0.5, 0.5]
    >>> Initializer.load_binary(b'{"Normal": {"mean": 0, "std": 0.02}}')
    Normal(mean=0.0, std=0.02)
    """

    def __post_init__(self) -> None:
        owner = type(self).__name__
        for name, value in vars(self).items():
            if name == "fan_out_only":
                need_flag(owner, name, value)
            elif type(self) in _VARIANTS.values():
                low = 0 if name in ("std", "gain") else -math.inf
                object.__setattr__(self, name, need_number(owner, name, value, low))

    def init(
        self, *sizes: int, dtype: type[DType] = f32, device: str | None = None, rng: Rng = None
    ) -> Any:
        """A new parameter. Any fans come from reading the sizes as `(out, in, *kernel)`."""
        return self.init_with(*integers("init", sizes), dtype=dtype, device=device, rng=rng)

    def init_with(
        self,
        *sizes: int,
        fan_in: int | None = None,
        fan_out: int | None = None,
        dtype: type[DType] = f32,
        device: str | None = None,
        rng: Rng = None,
    ) -> Any:
        """A new parameter, with the fans that are given in place of those that the sizes imply."""
        need_eager("make a layer or a parameter")
        owner, shape, place = type(self).__name__, integers("init_with", sizes), get_device(device)
        rules.initialized(owner, *shape)
        need_float(owner, kind := name_of(dtype), "a float dtype")
        fan_in = fan_in if fan_in is None else need_count(owner, "fan_in", fan_in)
        fan_out = fan_out if fan_out is None else need_count(owner, "fan_out", fan_out)
        filled = self._fill(_Request(shape, kind, fan_in, fan_out, stream(rng)))
        array = CPU.run(np.array, filled, TO_NUMPY[kind]).copy(order="C")
        if not np.isfinite(array).all():
            raise ConfigError(f"{self!r} gives values beyond the range of {kind}")
        return note_if_transient(wrap(Cell.leaf(from_host(array, place), is_parameter=True)))

    def _fill(self, request: _Request) -> HostArray:
        raise ConfigError(f"choose an Initializer: {', '.join(_VARIANTS)}")

    def __str__(self) -> str:
        """The JSON that `save` writes."""
        name, settings = type(self).__name__, asdict(self)
        return json.dumps({name: settings} if settings else name, indent=2)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `str(self)` to a file. If that fails, the file is as it was."""
        target = Path(os.fsdecode(path))
        try:
            special = target.exists() and not target.is_file()  # A pipe must not be replaced.
            with nullcontext(target) if special else replacing(target) as draft:
                draft.write_bytes(str(self).encode())
        except OSError as error:
            raise ConfigError(f"cannot write {os.fspath(path)}: {error.strerror}") from error

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Initializer:
        """The initializer in a JSON file."""
        try:
            with open(os.fspath(path), "rb") as file:
                return Initializer.load_binary(file.read())
        except OSError as error:
            raise ConfigError(f"cannot read {os.fspath(path)}: {error.strerror}") from error
        except ConfigError as error:
            raise ConfigError(f"{os.fspath(path)}: {error}") from None

    @staticmethod
    def load_binary(data: bytes) -> Initializer:
        """The initializer in JSON bytes. Every field is needed, and further ones are ignored."""
        return read_variant(data, _VARIANTS)


@dataclass(frozen=True)
class Constant(Initializer):
    """`value` everywhere."""

    value: float

    def _fill(self, request: _Request) -> HostArray:
        return request.full(self.value)


class Ones(Initializer):
    """1 everywhere."""

    def _fill(self, request: _Request) -> HostArray:
        return request.full(1)


class Zeros(Initializer):
    """0 everywhere."""

    def _fill(self, request: _Request) -> HostArray:
        return request.full(0)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Evenly on [min, max)."""

    min: float = 0.0
    max: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.min < self.max:
            raise ConfigError(f"Uniform needs `min` < `max` but gets {self.min} and {self.max}")

    def _fill(self, request: _Request) -> HostArray:
        return request.uniform(self.min, self.max)


@dataclass(frozen=True)
class Normal(Initializer):
    """Normally distributed."""

    mean: float = 0.0
    std: float = 1.0

    def _fill(self, request: _Request) -> HostArray:
        return request.normal(self.mean, self.std)


@dataclass(frozen=True)
class _Kaiming(Initializer):
    gain: float = 1.0
    fan_out_only: bool = False

    def _std(self, request: _Request) -> float:
        fan = request.fan(self, self.fan_out_only)
        return self.gain / math.sqrt(fan) if fan else 0.0


class KaimingUniform(_Kaiming):
    """Evenly within `±gain * sqrt(3 / fan)`, where the fan is `fan_in` unless `fan_out_only`."""

    def _fill(self, request: _Request) -> HostArray:
        bound = math.sqrt(3) * self._std(request)
        return request.uniform(-bound, bound)


class KaimingNormal(_Kaiming):
    """Normal with deviation `gain / sqrt(fan)`, where the fan is `fan_in` unless `fan_out_only`."""

    def _fill(self, request: _Request) -> HostArray:
        return request.normal(0.0, self._std(request))


@dataclass(frozen=True)
class _Xavier(Initializer):
    gain: float = 1.0

    def _std(self, request: _Request) -> float:
        fans = request.fan(self, out=False) + request.fan(self, out=True)
        return self.gain * math.sqrt(2 / fans) if fans else 0.0


class XavierUniform(_Xavier):
    """Evenly within `±gain * sqrt(6 / (fan_in + fan_out))`."""

    def _fill(self, request: _Request) -> HostArray:
        bound = math.sqrt(3) * self._std(request)
        return request.uniform(-bound, bound)


class XavierNormal(_Xavier):
    """Normal with deviation `gain * sqrt(2 / (fan_in + fan_out))`."""

    def _fill(self, request: _Request) -> HostArray:
        return request.normal(0.0, self._std(request))


@dataclass(frozen=True)
class Orthogonal(Initializer):
    """`gain` times a random matrix with orthonormal rows or columns. Later axes are merged."""

    gain: float = 1.0

    def _fill(self, request: _Request) -> HostArray:
        if len(request.shape) < 2:
            raise ShapeError(f"Orthogonal needs at least 2 axes but gets {show(request.shape)}")
        rows, columns = request.shape[0], math.prod(request.shape[1:])
        draws = request.rng.standard_normal((rows, columns))
        q, r = np.linalg.qr(draws.T if rows < columns else draws)
        q *= np.copysign(self.gain, np.diagonal(r))  # QR alone favours some signs.
        return (q.T if rows < columns else q).reshape(request.shape)


_VARIANTS: Final[dict[str, type[Initializer]]] = {
    cls.__name__: cls
    for cls in (
        Constant,
        KaimingNormal,
        KaimingUniform,
        Normal,
        Ones,
        Orthogonal,
        Uniform,
        XavierNormal,
        XavierUniform,
        Zeros,
    )
}

LAYER_DEFAULT: Final = KaimingUniform(gain=1 / math.sqrt(3))
"""PyTorch's default for weights and biases: evenly within `±1 / sqrt(fan_in)`."""


def chosen(given: Initializer | None, default: Initializer) -> Initializer:
    """The initializer that an argument such as `weight_init=` stands for."""
    if given is not None and not isinstance(given, Initializer):
        raise ConfigError(f"an initializer such as `nn.init.Zeros()` is needed, not {given!r}")
    return default if given is None else given
