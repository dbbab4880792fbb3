"""Rules of the ops that give a copy of a tensor with some elements changed."""

from typing import Final

from .._errors import ConfigError, ShapeError
from . import dtypes
from .axes import resolve_axis
from .elementwise import Operand, combine, need_fit, need_same
from .gathering import gathered
from .joining import resized
from .spec import Spec, rule
from .writing import with_index

REDUCTIONS: Final = ("sum", "prod", "mean", "amax", "amin")


def _scattered(op: str, x: Spec, index: Spec, source: Operand, axis: int) -> Spec:
    gathered(op, x, index, axis)
    if isinstance(source, Spec):
        if source.shape:
            need_same(op, "a source", source.shape, index.shape)
        source = Spec((), source.dtype)
    return combine(op, x, source)


@rule()
def scatter(x: Spec, index: Spec, source: Operand, axis: int = -1) -> Spec:
    return _scattered("scatter", x, index, source, axis)


@rule()
def scatter_reduce(x: Spec, index: Spec, source: Spec, reduce: str, axis: int = -1) -> Spec:
    op = "scatter_reduce"
    if reduce not in REDUCTIONS:
        raise ConfigError(f"{op} takes `reduce` among {', '.join(REDUCTIONS)}, not {reduce!r}")
    need_same(op, "a source", source.shape, index.shape)
    result = _scattered(op, x, index, source, axis)
    (dtypes.need_float if reduce == "mean" else dtypes.need_number)(op, result.dtype)
    return result


@rule()
def index_add(x: Spec, index: Spec, source: Spec, axis: int = 0) -> Spec:
    at = resolve_axis("index_add", x.shape, axis)
    dtypes.need_integer("index_add", index.dtype)
    if len(index.shape) != 1:
        raise ShapeError(
            f"index_add needs a vector of indices but gets {index}; `scatter_add` takes one index "
            "for each element"
        )
    need_same("index_add", "a source", source.shape, resized(x, at, index.shape[0]).shape)
    dtype = dtypes.common("index_add", x, source)
    dtypes.need_number("index_add", dtype)
    return Spec(x.shape, dtype)


@rule()
def index_put(
    x: Spec, indices: tuple[Spec, ...], values: Operand, accumulate: bool = False
) -> Spec:
    if accumulate:
        dtypes.need_number("index_put", x.dtype)
    return with_index(x, indices, values)


@rule()
def masked_scatter(x: Spec, mask: Spec, source: Spec) -> Spec:
    dtypes.need_mask("masked_scatter", mask.dtype)
    need_fit("masked_scatter", "a mask", mask.shape, x.shape)
    return Spec(x.shape, dtypes.common("masked_scatter", x, source))
