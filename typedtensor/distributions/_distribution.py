"""What every distribution can do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeAlias

import ml_dtypes
import numpy as np
from typing_extensions import TypeVar

from .._devices.dtypes import TO_NUMPY, DType, f32, f64
from .._errors import DTypeError, ShapeError, TapeError
from .._ops import distributions as ops
from .._ops.laws import Law
from .._shapes import distributions as rules
from .._shapes.dims import UNKNOWN, Shape
from .._tensor.cell import CONSTANT
from .._tensor.core import Core, NoTape, Tape, apply, integers, need_operand, new
from .._tensor.creation import rand_like, zeros
from .._tensor.tensor import AnyTensor

S = TypeVar("S", bound=tuple[Any, ...], covariant=True, default=tuple[Any, ...])
N = TypeVar("N", bound=int, covariant=True, default=Any)
Tp = TypeVar("Tp", bound=Tape, default=NoTape)
DT = TypeVar("DT", bound=DType, default=f32)

Parameter: TypeAlias = AnyTensor | float
Rng: TypeAlias = np.random.Generator | None


def _as_tensors(op: str, given: Sequence[object]) -> list[Any]:
    """A number takes the dtype and device of the first tensor, or else is f32."""
    tensors = [x for x in given if isinstance(x, Core)]
    beside = next((x for x in tensors if "f" in str(x._spec.dtype)), None)
    if beside is None:
        beside = zeros(device=tensors[0]._cell.value.device.name if tensors else None)
    operands = [need_operand(op, x, beside) for x in given]
    return [x if isinstance(x, Core) else new(x, CONSTANT) for x in operands]


def _sizes(shape: Shape) -> Any:
    return tuple(-1 if size is UNKNOWN else size for size in shape)


class Distribution(Generic[S, Tp, DT]):
    """A batch of independent distributions of one family. Its type holds the batch's shape.

    A result owns a tape if a parameter or an argument does. With `validate_args`, a parameter or
    a value that is out of range is a `ConfigError`; on a GPU each such check waits for the card.
    """

    _noises: ClassVar[int] = 1
    _positive_draws: ClassVar[bool] = False
    _draws_below_one: ClassVar[bool] = False

    def __init__(self, law: type[Law], *given: object, validate_args: bool) -> None:
        self._law, self._given, self._validates = law, given, bool(validate_args)
        parameters = self._parameters()
        self._family(parameters)
        if validate_args:
            apply(ops.Validate(law.name, law), *(x.detach() for x in parameters))

    def _parameters(self) -> list[Any]:
        return _as_tensors(self._law.name, self._given)

    def _family(self, parameters: Sequence[Core]) -> rules.Family:
        return rules.family(self._law.name, [x._spec for x in parameters])

    def _moment(self, which: str) -> Any:
        return apply(ops.Moment(self._law.name, self._law, which), *self._parameters())

    def _parameter(self, position: int) -> Any:
        """As it was given, if that has the whole batch's shape."""
        parameters = self._parameters()
        if parameters[position]._spec == rules.moment(self._family(parameters)):
            return parameters[position]
        return apply(ops.Spread(self._law.name, self._law, position), *parameters)

    @property
    def batch_shape(self) -> S:
        """The shape of `entropy()`: one place for each distribution."""
        shape: S = _sizes(self._family(self._parameters()).batch)
        return shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of what one distribution draws."""
        shape: tuple[int, ...] = _sizes(self._family(self._parameters()).event)
        return shape

    def sample(self, sample_shape: int | Sequence[int] = (), *more: int, rng: Rng = None) -> Any:
        """Draws of shape `[*sample_shape, *batch_shape, *event_shape]`, without a tape."""
        parameters = [x.detach() for x in self._parameters()]
        return self._drawn(parameters, self._blank(parameters, sample_shape, more), rng)

    def rsample(self, sample_shape: int | Sequence[int] = (), *more: int, rng: Rng = None) -> Any:
        """As `sample`, but gradients pass from the draws to the parameters."""
        parameters = self._parameters()
        blank = self._blank([x.detach() for x in parameters], sample_shape, more)
        return self._drawn(parameters, blank, rng)

    def log_prob(self, value: Parameter) -> Any:
        """The logarithm of the density, or of the chance, of each event in `value`."""
        name = f"{self._law.name}.log_prob"
        op = ops.LogProb(name, self._law, self._validates)
        return apply(op, *_as_tensors(name, (value, *self._given)))

    def entropy(self) -> Any:
        """Of each distribution, in nats."""
        return self._moment("entropy")

    def _blank(self, parameters: list[Any], first: Any, more: tuple[int, ...]) -> Any:
        op = f"{self._law.name}.sample"
        shape = integers(op, (*(first if isinstance(first, tuple | list) else [first]), *more))
        if any(size < 0 for size in shape):
            raise ShapeError(f"{op} needs sizes of zero or more but gets {shape}")
        return apply(ops.Blank(op, self._law, shape), *parameters)

    def _noise(self, blank: Any, dtype: type[DType], rng: Rng) -> Any:
        return rand_like(blank, dtype=f64, rng=rng)

    def _drawn(self, parameters: list[Any], blank: Any, rng: Rng) -> Any:
        noise = [self._noise(blank, parameters[0].dtype, rng) for _ in range(self._noises)]
        draws = apply(ops.Drawn(self._law.name, self._law, len(noise)), *noise, *parameters)
        if not self._positive_draws:
            return draws
        # Rounding must not put a draw on the edge, where its `log_prob` may be infinite.
        limits = ml_dtypes.finfo(TO_NUMPY[draws._spec.dtype])  # type: ignore[no-untyped-call]
        highest = 1 - float(limits.epsneg) if self._draws_below_one else None
        return draws.clamp(float(limits.tiny), highest)

    def __repr__(self) -> str:
        family = self._family(self._parameters())
        event = f", event_shape={self.event_shape}" if family.event else ""
        return f"{type(self).__name__}(batch_shape={self.batch_shape}{event}, {family.dtype})"


class WithMoments(Distribution[S, Tp, DT]):
    """A distribution over numbers or vectors."""

    @property
    def mean(self) -> Any:
        return self._moment("mean")

    @property
    def variance(self) -> Any:
        """Of each element."""
        return self._moment("variance")

    @property
    def stddev(self) -> Any:
        """Of each element."""
        return self.variance.sqrt()


def no_rsample(name: str) -> TapeError:
    return TapeError(
        f"{name} has no rsample, since no gradient passes through a choice; use `sample()` and "
        "weight its `log_prob` by the reward"
    )


def kl_divergence(p: Distribution[Any, Any, Any], q: Distribution[Any, Any, Any]) -> Any:
    """`KL(p ‖ q)`, exactly, for each pair of two batches of one family.

    >>> from typedtensor.distributions import Normal, kl_divergence
    >>> kl_divergence(Normal(1.0, 1.0), Normal(0.0, 1.0)).item()
    0.5
    """
    op = "kl_divergence"
    for given in p, q:
        if not isinstance(given, Distribution):
            raise DTypeError(
                f"{op} needs two of `tt.distributions` but gets {type(given).__name__}; "
                "`nn.kl_div` takes tensors"
            )
    if p._law.name != q._law.name:
        rules.kl_divergence(p._family(p._parameters()), q._family(q._parameters()))
    return apply(ops.KLDivergence(op, p._law, q._law), *_as_tensors(op, (*p._given, *q._given)))
