"""Rules of ops that rearrange axes."""

from .._errors import ShapeError
from .axes import Axes, resolve_axes, resolve_axis
from .dims import (
    UNKNOWN,
    Dim,
    Shape,
    Unknown,
    assume_exact,
    cancelled,
    differ,
    exact_quotient,
    product,
    show,
)
from .elementwise import need_fit
from .spec import Spec, rule


def need_sizes(op: str, sizes: Shape) -> None:
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeError(f"{op} needs sizes of zero or more but gets {show(sizes)}")


@rule()
def reshape(x: Spec, *sizes: Dim) -> Spec:
    refusal = f"cannot reshape {x} to {show(sizes)}"
    given = tuple(size for size in sizes if size != -1)
    if len(given) < len(sizes) - 1:
        raise ShapeError(f"{refusal}: only one size can be -1")
    need_sizes("reshape", given)
    have, want = product(x.shape), product(given)
    if len(given) < len(sizes):
        rest = _remaining(refusal, have, want)
        sizes = tuple(rest if size == -1 else size for size in sizes)
    elif differ(have, want):
        have, want = assume_exact(have), assume_exact(want)
        raise ShapeError(f"{refusal}: {have} elements are not {want}")
    return Spec(sizes, x.dtype)


def _remaining(refusal: str, have: Dim, want: Dim) -> Dim:
    if want == 0:
        raise ShapeError(f"{refusal}: beside a size of 0, -1 could be anything")
    if isinstance(have, Unknown) or isinstance(want, Unknown):
        return UNKNOWN
    if (rest := exact_quotient(have, want)) is not None:
        return assume_exact(rest)
    have, want = cancelled(assume_exact(have), assume_exact(want))
    if isinstance(have, int) and isinstance(want, int) and have % want:
        raise ShapeError(f"{refusal}: {have} elements are not a multiple of {want}")
    return have // want


@rule()
def flatten(x: Spec, start: int = 0, end: int = -1) -> Spec:
    shape = x.shape or (1,)
    first, last = resolve_axis("flatten", shape, start), resolve_axis("flatten", shape, end)
    if first > last:
        raise ShapeError(f"flatten: axis {start} comes after axis {end} in {x}")
    merged = assume_exact(product(shape[first : last + 1]))
    return Spec((*shape[:first], merged, *shape[last + 1 :]), x.dtype)


@rule()
def permute(x: Spec, *axes: int) -> Spec:
    order = [resolve_axis("permute", x.shape, axis) for axis in axes]
    if sorted(order) != list(range(len(x.shape))):
        raise ShapeError(
            f"permute needs each of the {len(x.shape)} axes of {x} once but gets {axes}"
        )
    return Spec(tuple(x.shape[axis] for axis in order), x.dtype)


def swapped(shape: Shape, first: int, second: int) -> tuple[int, ...]:
    """The permutation that exchanges two axes."""
    i, j = resolve_axis("swapaxes", shape, first), resolve_axis("swapaxes", shape, second)
    return tuple({i: j, j: i}.get(axis, axis) for axis in range(len(shape)))


@rule()
def swapaxes(x: Spec, first: int, second: int) -> Spec:
    return permute(x, *swapped(x.shape, first, second))


@rule("T")
def transpose(x: Spec) -> Spec:
    if len(x.shape) > 2:
        raise ShapeError(f"`.T` needs at most 2 axes but gets {x}; `.mT` swaps the last two")
    return Spec(x.shape[::-1], x.dtype)


@rule("mT")
def matrix_transpose(x: Spec) -> Spec:
    if len(x.shape) < 2:
        raise ShapeError(f"`.mT` needs at least 2 axes but gets {x}; `.unsqueeze` adds one")
    return swapaxes(x, -2, -1)


@rule()
def squeeze(x: Spec, axis: Axes) -> Spec:
    if axis is None:
        raise ShapeError("squeeze needs an axis, so that a batch of one keeps its rank")
    axes = resolve_axes("squeeze", x.shape, axis)
    for i in axes:
        if differ(x.shape[i], 1):
            raise ShapeError(f"cannot squeeze axis {i} of {x}: its size is {x.shape[i]}, not 1")
    return Spec(tuple(dim for i, dim in enumerate(x.shape) if i not in axes), x.dtype)


@rule()
def unsqueeze(x: Spec, axis: int) -> Spec:
    at = resolve_axis("unsqueeze", x.shape, axis, extra=1)
    return Spec((*x.shape[:at], 1, *x.shape[at:]), x.dtype)


@rule()
def broadcast_to(x: Spec, *sizes: Dim) -> Spec:
    if -1 in sizes:
        raise ShapeError(
            f"broadcast_to needs sizes of zero or more but gets {show(sizes)}; in place of -1 "
            "write the size, such as `x.shape[0]`"
        )
    need_sizes("broadcast_to", sizes)
    need_fit("broadcast_to", "a tensor", x.shape, sizes)
    return Spec(sizes, x.dtype)


def moved_axes(
    shape: Shape, source: int | tuple[int, ...], destination: int | tuple[int, ...]
) -> tuple[int, ...]:
    """The permutation that takes some axes to new places, and keeps the rest in order."""
    given = [axes if isinstance(axes, tuple) else (axes,) for axes in (source, destination)]
    if len(given[0]) != len(given[1]):
        raise ShapeError(
            f"moveaxis needs a place for each axis but gets {source} and {destination}"
        )
    for axes in given:
        resolve_axes("moveaxis", shape, axes)
    old, new = ([axis % len(shape) for axis in axes] for axes in given)
    rest = (axis for axis in range(len(shape)) if axis not in old)
    return tuple(old[new.index(at)] if at in new else next(rest) for at in range(len(shape)))


@rule()
def moveaxis(x: Spec, source: int | tuple[int, ...], destination: int | tuple[int, ...]) -> Spec:
    return permute(x, *moved_axes(x.shape, source, destination))


@rule()
def unflatten(x: Spec, axis: int, sizes: Shape) -> Spec:
    at = resolve_axis("unflatten", x.shape, axis)
    try:
        parts = reshape(Spec((x.shape[at],), x.dtype), *sizes).shape
    except ShapeError as error:
        why = str(error).partition(": ")[2] or error
        raise ShapeError(f"cannot unflatten axis {axis} of {x} to {show(sizes)}: {why}") from None
    return Spec((*x.shape[:at], *parts, *x.shape[at + 1 :]), x.dtype)
