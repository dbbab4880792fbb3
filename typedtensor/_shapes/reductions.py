"""Rules of ops that work along axes."""

from typing import Final

from .._errors import ConfigError, ShapeError
from . import dtypes
from .axes import Axes, resolve_axes, resolve_axis
from .dims import Shape
from .joining import resized
from .settings import need_size
from .spec import Spec, rule, rule_family
from .varying import clamped

INTERPOLATIONS: Final = ("linear", "lower", "higher", "nearest", "midpoint")


def reduced(op: str, x: Spec, axis: Axes, keepdims: bool) -> Shape:
    axes = resolve_axes(op, x.shape, axis)
    if keepdims:
        return tuple(1 if i in axes else dim for i, dim in enumerate(x.shape))
    return tuple(dim for i, dim in enumerate(x.shape) if i not in axes)


def _need_elements(op: str, x: Spec, axis: Axes) -> None:
    if any(x.shape[i] == 0 for i in resolve_axes(op, x.shape, axis)):
        raise ShapeError(f"{op} has no answer over an empty axis of {x}")


def _total_dtype(x: Spec) -> str | None:
    return x.dtype if x.dtype is None or x.dtype in dtypes.FLOATS else "i64"


@rule()
def sum(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    return Spec(reduced("sum", x, axis, keepdims), _total_dtype(x))


@rule()
def prod(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    return Spec(reduced("prod", x, axis, keepdims), _total_dtype(x))


@rule()
def nansum(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    return Spec(reduced("nansum", x, axis, keepdims), _total_dtype(x))


@rule()
def count_nonzero(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    return Spec(reduced("count_nonzero", x, axis, keepdims), "i64")


@rule()
def median(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    dtypes.need_number("median", x.dtype)
    return extreme("median", x, axis, keepdims)


@rule()
def quantile(
    x: Spec,
    q: Spec | float,
    axis: Axes = None,
    keepdims: bool = False,
    interpolation: str = "linear",
) -> Spec:
    dtypes.need_float("quantile", x.dtype)
    if interpolation not in INTERPOLATIONS:
        raise ConfigError(
            f"quantile takes an interpolation among {', '.join(INTERPOLATIONS)}, "
            f"not {interpolation!r}"
        )
    levels = q if isinstance(q, Spec) else Spec((), None)
    dtypes.need_float("quantile", levels.dtype, "a float `q`")
    if len(levels.shape) > 1:
        raise ShapeError(f"quantile needs a number or a vector for `q` but gets {q}")
    return Spec((*levels.shape, *extreme("quantile", x, axis, keepdims).shape), x.dtype)


@rule_family("mean", "nanmean", "var", "std", "norm")
def statistic(op: str, x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    dtypes.need_float(op, x.dtype)
    return Spec(reduced(op, x, axis, keepdims), x.dtype)


@rule_family("max", "min")
def extreme(op: str, x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    _need_elements(op, x, axis)
    return Spec(reduced(op, x, axis, keepdims), x.dtype)


@rule_family("argmax", "argmin")
def position(op: str, x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    if isinstance(axis, tuple):
        raise ShapeError(f"{op} takes one axis, or none for the flat position, but gets {axis}")
    _need_elements(op, x, axis)
    return Spec(reduced(op, x, axis, keepdims), "i64")


@rule_family("any", "all")
def quantifier(op: str, x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    dtypes.need_mask(op, x.dtype)
    return Spec(reduced(op, x, axis, keepdims), dtypes.BOOL)


def last_axis_or_none(x: Spec, axis: Axes) -> Axes:
    """The last axis of a scalar is no axis, so ops that default to it keep rank 0 at rank 0."""
    return None if not x.shape and axis == -1 else axis


@rule()
def logsumexp(x: Spec, axis: Axes = -1, keepdims: bool = False) -> Spec:
    return statistic("logsumexp", x, last_axis_or_none(x, axis), keepdims)


@rule_family("softmax", "log_softmax")
def normalised(op: str, x: Spec, axis: Axes = -1) -> Spec:
    statistic(op, x, last_axis_or_none(x, axis))
    return x


@rule_family("cumsum", "cumprod")
def running(op: str, x: Spec, axis: int = -1) -> Spec:
    if isinstance(axis, tuple) or axis is None:
        raise ShapeError(f"{op} takes one axis but gets {axis}")
    resolve_axes(op, x.shape, last_axis_or_none(x, axis))
    return Spec(x.shape, _total_dtype(x))


@rule_family("cummax", "cummin")
def running_extreme(op: str, x: Spec, axis: int = -1) -> tuple[Spec, Spec]:
    resolve_axis(op, x.shape, axis)
    return x, Spec(x.shape, "i64")


@rule()
def logcumsumexp(x: Spec, axis: int = -1) -> Spec:
    dtypes.need_float("logcumsumexp", x.dtype)
    return running("logcumsumexp", x, axis)


@rule()
def diff(x: Spec, n: int = 1, axis: int = -1) -> Spec:
    at = resolve_axis("diff", x.shape, axis)
    dtypes.need_number("diff", x.dtype)
    size = x.shape[at] - need_size("diff", "n", n, least=0)
    return resized(x, at, clamped(size) if isinstance(size, int) else size)


@rule()
def sum_last_dim(x: Spec) -> Spec:
    return sum(x, last_axis_or_none(x, -1))


@rule()
def max_last_dim(x: Spec) -> Spec:
    return extreme("max_last_dim", x, last_axis_or_none(x, -1))
