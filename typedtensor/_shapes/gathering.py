"""Rules of ops that pick elements by integer tensors, and of the ops that put them back."""

from typing import Final, NamedTuple

from .._errors import ShapeError, brief
from . import dtypes
from .axes import resolve_axis
from .dims import Dim, differ
from .elementwise import need_same
from .joining import resized
from .spec import Spec, cached, rule


class Refusal(NamedTuple):
    """The error for a check of elements that has no index to report."""

    kind: type[Exception]
    message: str

    def __str__(self) -> str:
        return self.message


NO_CLASS: Final = Refusal(
    IndexError, "categorical has no class to draw from logits that hold NaN, inf or only -inf"
)


def out_of_range(what: str | Refusal, index: int, size: Dim) -> Exception:
    """The error for an id, label or index, whether eager or compiled code finds it."""
    if isinstance(what, Refusal):
        return brief(*what)
    valid = f"use 0 to {size - 1}" if size != 0 else "the axis is empty"
    return brief(IndexError, f"{what} {index} is out of range for size {size}; {valid}")


@rule()
def gather(x: Spec, index: Spec, axis: int = -1) -> Spec:
    return gathered("gather", x, index, axis)


def gathered(op: str, x: Spec, index: Spec, axis: int) -> Spec:
    at = resolve_axis(op, x.shape, axis)
    dtypes.need_integer(op, index.dtype)
    if len(index.shape) != len(x.shape) or any(
        i != at and differ(a, b) for i, (a, b) in enumerate(zip(x.shape, index.shape, strict=True))
    ):
        raise ShapeError(f"{op} needs an index that matches {x} off axis {axis} but gets {index}")
    return Spec(index.shape, x.dtype)


@rule()
def scatter_add(x: Spec, index: Spec, source: Spec, axis: int = -1) -> Spec:
    gathered("scatter_add", x, index, axis)
    need_same("scatter_add", "a source", source.shape, index.shape)
    dtype = dtypes.common("scatter_add", x, source)
    dtypes.need_number("scatter_add", dtype)
    return Spec(x.shape, dtype)


@rule()
def gather_last_dim(x: Spec, index: Spec) -> Spec:
    dtypes.need_integer("gather_last_dim", index.dtype)
    return Spec(need_same("gather_last_dim", "an index", index.shape, x.shape[:-1]), x.dtype)


@cached
def take(table: Spec, index: Spec) -> Spec:
    """Whole rows of `table`, one for each element of `index`."""
    resolve_axis("indexing", table.shape, 0)
    dtypes.need_integer("indexing", index.dtype)
    return Spec((*index.shape, *table.shape[1:]), table.dtype)


@rule()
def sort(x: Spec, axis: int = -1) -> tuple[Spec, Spec]:
    resolve_axis("sort", x.shape, axis)
    return x, Spec(x.shape, "i64")


@rule()
def argsort(x: Spec, axis: int = -1) -> Spec:
    resolve_axis("argsort", x.shape, axis)
    return Spec(x.shape, "i64")


@rule()
def topk(x: Spec, k: Dim, axis: int = -1) -> tuple[Spec, Spec]:
    at = resolve_axis("topk", x.shape, axis)
    if any(isinstance(count, int) and count < 0 for count in (k, x.shape[at] - k)):
        raise ShapeError(f"topk needs k from 0 to {x.shape[at]} on axis {axis} of {x} but gets {k}")
    values = resized(x, at, k)
    return values, Spec(values.shape, "i64")


@rule()
def categorical(logits: Spec, axis: int = -1) -> Spec:
    dtypes.need_float("categorical", logits.dtype, "float logits")
    at = resolve_axis("categorical", logits.shape, axis)
    if logits.shape[at] == 0:
        raise ShapeError(f"categorical has no class to draw on axis {axis} of {logits}")
    return Spec((*logits.shape[:at], *logits.shape[at + 1 :]), "i64")
