"""Rules of probability distributions.

A distribution is a batch of independent ones, each of which draws an event: a number or a vector.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

from .._errors import DTypeError, ShapeError
from . import dtypes
from .dims import Dim, Shape, better_known, differ, show
from .elementwise import broadcast
from .linalg import squares
from .spec import Spec

FAMILIES: Final = {
    **dict.fromkeys(("Bernoulli", "Categorical", "Dirichlet"), 1),
    **dict.fromkeys(("Beta", "Gamma", "Laplace", "MultivariateNormal", "Normal", "Uniform"), 2),
}
"""How many parameters each has."""

OWN_AXES: Final[dict[str, tuple[int, ...]]] = {
    "Categorical": (1,),
    "Dirichlet": (1,),
    "MultivariateNormal": (1, 2),
}
"""How many last axes of each parameter belong to one distribution, where that is not none."""


class Family(NamedTuple):
    """What the parameters settle. `own` holds the size of a vector, or the number of classes."""

    name: str
    batch: Shape
    own: Shape
    dtype: str | None

    @property
    def event(self) -> Shape:
        return () if self.name == "Categorical" else self.own


def _together(what: str, shapes: Sequence[Shape]) -> Shape:
    result, *others = sorted(shapes, key=len, reverse=True)
    for other in others:
        result = broadcast(f"pair (in {what})", result, other)
    return result


def _same_size(what: str, ours: Dim, theirs: Dim) -> Dim:
    if differ(ours, theirs):
        raise ShapeError(f"{what}: {ours} is not {theirs}")
    return better_known(ours, theirs)


def family(name: str, parameters: Sequence[Spec]) -> Family:
    dtype = dtypes.common(name, *parameters)
    dtypes.need_float(name, dtype, "float parameters")
    if name not in OWN_AXES:
        return Family(name, _together(name, [x.shape for x in parameters]), (), dtype)
    first, *matrices = parameters
    if not first.shape:
        raise ShapeError(f"{name} needs a vector, or a batch of them, but gets a scalar")
    batches, size = [first.shape[:-1]], first.shape[-1]
    for matrix in matrices:
        batch, side = squares(name, matrix)
        size = _same_size(f"{name} cannot pair the mean {first} with {matrix}", size, side)
        batches.append(batch)
    return Family(name, _together(name, batches), (size,), dtype)


def like(name: str, mean: Spec) -> Family:
    """The family whose `moment` is `mean`."""
    return family(name, [mean])


def sample(of: Family, sample_shape: Shape = ()) -> Spec:
    dtype = "i64" if of.name == "Categorical" else of.dtype
    return Spec((*sample_shape, *of.batch, *of.event), dtype)


def moment(of: Family) -> Spec:
    """A mean, a variance or a parameter."""
    return Spec((*of.batch, *of.own), of.dtype)


def statistic(of: Family, which: str) -> Spec:
    """The entropy, a moment, or one of the matrices."""
    axes = 0 if which == "entropy" else 2 if which in ("scale_tril", "covariance_matrix") else 1
    return Spec((*of.batch, *of.own * axes), of.dtype)


def log_prob(of: Family, value: Spec) -> Spec:
    op, batch, dtype = f"{of.name}.log_prob", value.shape, of.dtype
    if of.name == "Categorical":
        dtypes.need_integer(op, value.dtype, "integer classes")
    elif of.name != "Bernoulli" or value.dtype in dtypes.FLOATS:
        dtype = dtypes.common(op, value, moment(of))
    if of.event:
        if not batch or differ(batch[-1], of.event[0]):
            raise ShapeError(f"{op} needs last axis {of.event[0]} but gets {value}")
        batch = batch[:-1]
    try:
        return Spec(broadcast("pair", of.batch, batch), dtype)
    except ShapeError as error:
        why = str(error).partition(": ")[2]
        raise ShapeError(
            f"{op} cannot pair the batch {show(of.batch)} with {value}: {why}"
        ) from None


def kl_divergence(p: Family, q: Family) -> Spec:
    op = "kl_divergence"
    if p.name != q.name:
        raise DTypeError(
            f"{op} needs two distributions of one family but gets {p.name} and {q.name}; estimate "
            "it from `x = p.rsample(n)` as `(p.log_prob(x) - q.log_prob(x)).mean(axis=0)`"
        )
    for ours, theirs in zip(p.own, q.own, strict=True):
        _same_size(f"{op} needs the same last axis in both", ours, theirs)
    return Spec(_together(op, [p.batch, q.batch]), dtypes.common(op, moment(p), moment(q)))
