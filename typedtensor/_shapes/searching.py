"""Rules of the ops that find or count elements. Most give a size that depends on the elements."""

from .._errors import ConfigError, ShapeError
from . import dtypes
from .axes import resolve_axis
from .dims import UNKNOWN
from .elementwise import Operand, combine, need_same
from .joining import resized
from .spec import Spec, rule


@rule()
def nonzero(x: Spec, as_tuple: bool = False) -> Spec | tuple[Spec, ...]:
    if not x.shape:
        raise ShapeError(
            "nonzero needs an axis but gets a scalar; `x != 0` tells whether it is zero"
        )
    if as_tuple:
        return (Spec((UNKNOWN,), "i64"),) * len(x.shape)
    return Spec((UNKNOWN, len(x.shape)), "i64")


@rule()
def unique(
    x: Spec, axis: int | None = None, return_inverse: bool = False, return_counts: bool = False
) -> Spec | tuple[Spec, ...]:
    values, inverse = Spec((UNKNOWN,), x.dtype), x.shape
    if axis is not None:
        at = resolve_axis("unique", x.shape, axis)
        values, inverse = resized(x, at, UNKNOWN), (x.shape[at],)
    others = [Spec(inverse, "i64")] * return_inverse + [Spec((UNKNOWN,), "i64")] * return_counts
    return (values, *others) if others else values


@rule()
def bincount(x: Spec, weights: Spec | None = None) -> Spec:
    dtypes.need_integer("bincount", x.dtype, "integers")
    if len(x.shape) != 1:
        raise ShapeError(f"bincount needs a vector but gets {x}; `.flatten()` makes one")
    if weights is None:
        return Spec((UNKNOWN,), "i64")
    need_same("bincount", "weights", weights.shape, x.shape)
    dtypes.need_float("bincount", weights.dtype, "float weights")
    return Spec((UNKNOWN,), weights.dtype)


@rule()
def searchsorted(sorted_sequence: Spec, values: Operand, side: str = "left") -> Spec:
    op, sequence = "searchsorted", sorted_sequence
    if side not in ("left", "right"):
        raise ConfigError(f'{op} takes side="left" or "right", not {side!r}')
    if not sequence.shape:
        raise ShapeError(f"{op} needs a sequence along the last axis but gets a scalar")
    shape = values.shape if isinstance(values, Spec) else ()
    if len(sequence.shape) > 1:
        row = shape[-1] if shape else UNKNOWN
        shape = need_same(op, "values", shape, (*sequence.shape[:-1], row))
    combine(op, sequence, Spec((), values.dtype) if isinstance(values, Spec) else values)
    return Spec(shape, "i64")


@rule()
def isin(elements: Spec, test_elements: Spec) -> Spec:
    combine("isin", Spec((), elements.dtype), Spec((), test_elements.dtype))
    return Spec(elements.shape, dtypes.BOOL)
