"""Rules of ops that join tensors, cut them up or move elements along an axis.

A tuple of tensors whose length is not known is written `(spec, ...)`, as its type would be.
"""

from types import EllipsisType
from typing import Any, Final, TypeAlias, TypeVar

from .._errors import AxisError, ConfigError, ShapeError
from . import dtypes
from .axes import Axes, resolve_axes, resolve_axis
from .dims import (
    CLASHES,
    UNKNOWN,
    Dim,
    Shape,
    Unknown,
    assume_exact,
    better_known,
    differ,
    exact_quotient,
    product,
)
from .elementwise import Operand, alike, combine, need_same
from .spec import Spec, rule, rule_family

Specs: TypeAlias = tuple[Spec | EllipsisType, ...]
Widths: TypeAlias = tuple[Any, ...]
Size = TypeVar("Size", bound=Dim)

_MOST_PIECES: Final = 1024

PAD_MODES: Final = ("constant", "reflect", "replicate", "circular")


def resized(x: Spec, axis: int, size: Dim) -> Spec:
    """`x` with another size on an axis that is counted from the front."""
    return Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)


@rule()
def concat(tensors: Specs, axis: int = 0) -> Spec:
    parts = members("concat", tensors)
    if not parts[0].shape:
        raise ShapeError("cannot concat scalars, which have no axis; `tt.stack` makes one")
    at = resolve_axis("concat", parts[0].shape, axis)
    shape = parts[0].shape
    for part in parts[1:]:
        if len(part.shape) != len(shape):
            raise ShapeError(
                f"cannot concat {parts[0]} with {part}: their ranks differ; "
                "`.unsqueeze` adds an axis"
            )
        clashes = [i for i in range(len(shape)) if i != at and differ(shape[i], part.shape[i])]
        if (clash := next(iter(clashes), None)) is not None:
            alone = len(clashes) == 1 and not differ(shape[at], part.shape[at])
            cure = f"axis={clash} would fit" if alone else "the other axes must match"
            raise ShapeError(
                f"cannot concat {parts[0]} with {part} on axis {axis}: "
                f"{shape[clash]} is not {part.shape[clash]}; {cure}"
            )
        shape = tuple(map(better_known, shape, resized(part, at, shape[at]).shape))
    size = UNKNOWN if ... in tensors else _total(tuple(x.shape[at] for x in parts))
    return resized(Spec(shape, dtypes.common("concat", *parts)), at, size)


@rule()
def stack(tensors: Specs, axis: int = 0) -> Spec:
    parts = members("stack", tensors)
    shape = parts[0].shape
    at = resolve_axis("stack", shape, axis, extra=1)
    for part in parts[1:]:
        if not alike(shape, part.shape):
            raise ShapeError(
                f"cannot stack {parts[0]} with {part}: the shapes must be the same; "
                "`tt.concat` joins along an axis that they have"
            )
        shape = tuple(map(better_known, shape, part.shape))
    count = UNKNOWN if ... in tensors else len(parts)
    return Spec((*shape[:at], count, *shape[at:]), dtypes.common("stack", *parts))


def members(op: str, tensors: Specs) -> list[Spec]:
    parts = [x for x in tensors if isinstance(x, Spec)]
    if not parts:
        raise ShapeError(f"{op} needs at least one tensor")
    return parts


def _total(sizes: Shape) -> Dim:
    total: Dim = 0
    for size in sizes:
        total = total + size
    return total


@rule()
def split(x: Spec, size: Dim | Shape, axis: int = 0) -> Specs:
    at = resolve_axis("split", x.shape, axis)
    whole = x.shape[at]
    if isinstance(size, tuple):
        if any(isinstance(part, int) and part < 0 for part in size):
            raise ShapeError(f"split needs sizes of zero or more but gets {list(size)}")
        if differ(_total(size), whole):
            raise ShapeError(
                f"cannot split axis {axis} of {x} into {list(size)}: "
                f"they add up to {_total(size)}, not {whole}"
            )
        return tuple(resized(x, at, part) for part in size)
    if isinstance(size, int) and size < 1:
        raise ShapeError(f"split needs a size of 1 or more but gets {size}")
    if isinstance(whole, int) and isinstance(size, int):
        if _are_too_many(whole, size):
            return resized(x, at, UNKNOWN if whole % size else size), ...
        pieces = []
        while whole > size:
            pieces.append(resized(x, at, size))
            whole -= size
        return (*pieces, resized(x, at, whole))
    count = _exact_count(whole, size)
    if isinstance(count, int) and count > 0 and not _are_too_many(count):
        return (resized(x, at, size),) * count
    return resized(x, at, size if count is not None or size == 1 else UNKNOWN), ...


def _are_too_many(whole: int, size: int = 1) -> bool:
    """The checker does not list the rows of a whole dataset. A run has to, and must not compare
    its sizes, since a recording would then hold only for those that compare alike."""
    return CLASHES.get() is not None and whole > size * _MOST_PIECES


def _exact_count(whole: Dim, size: Dim) -> Dim | None:
    if isinstance(whole, Unknown) or isinstance(size, Unknown):
        return None
    # Whoever splits D into pieces of D // 2 means two of them.
    counts = [count for count in range(2, 17) if not differ(size * count, whole)]
    if len(counts) > 1:  # They are unrelated, and only their numbers can tell.
        counts = [count for count in counts if assume_exact(size * count) == assume_exact(whole)]
    return exact_quotient(whole, size) or next(iter(counts), None)


@rule()
def chunk(x: Spec, count: Dim, axis: int = 0) -> Specs:
    """A symbolic size is taken to divide evenly, as in `reshape`."""
    at = resolve_axis("chunk", x.shape, axis)
    whole = x.shape[at]
    if not isinstance(count, int):
        return resized(x, at, whole // count), ...
    if count < 1:
        raise ShapeError(f"chunk needs a count of 1 or more but gets {count}")
    if isinstance(whole, int) and whole:
        return split(x, -(-whole // count), axis)
    piece = resized(x, at, whole // count)
    return (piece, ...) if _are_too_many(count) else (piece,) * count


@rule()
def unbind(x: Spec, axis: int = 0) -> Specs:
    at = resolve_axis("unbind", x.shape, axis)
    piece, count = Spec((*x.shape[:at], *x.shape[at + 1 :]), x.dtype), x.shape[at]
    return (piece,) * count if isinstance(count, int) and not _are_too_many(count) else (piece, ...)


@rule()
def tile(x: Spec, *counts: Dim) -> Spec:
    _need_counts("tile", counts)
    rank = max(len(x.shape), len(counts))
    pairs = zip(of_rank(x.shape, rank), of_rank(counts, rank), strict=True)
    return Spec(tuple(size * count for size, count in pairs), x.dtype)


@rule()
def repeat_interleave(x: Spec, count: Dim | Spec, axis: int | None = None) -> Spec:
    if isinstance(count, Spec):
        return _repeated_by_counts(x, count, axis)
    _need_counts("repeat_interleave", (count,))
    if axis is None:
        return Spec((product(x.shape) * count,), x.dtype)
    at = resolve_axis("repeat_interleave", x.shape, axis)
    return resized(x, at, x.shape[at] * count)


def _repeated_by_counts(x: Spec, counts: Spec, axis: int | None) -> Spec:
    op = "repeat_interleave"
    dtypes.need_integer(op, counts.dtype, "integer counts")
    x = Spec((product(x.shape),), x.dtype) if axis is None else x
    at = resolve_axis(op, x.shape, axis or 0)
    need_same(op, "counts", counts.shape, (x.shape[at],), "; one count for all is a Python `int`")
    return resized(x, at, UNKNOWN)


def of_rank(sizes: tuple[Size, ...], rank: int) -> tuple[Size | int, ...]:
    """`sizes` with ones in front."""
    return (1,) * (rank - len(sizes)) + sizes


def _need_counts(op: str, counts: Shape) -> None:
    for count in counts:
        if isinstance(count, int) and count < 0:
            raise ShapeError(f"{op} needs counts of zero or more but gets {count}; 1 keeps an axis")


@rule()
def with_slice(x: Spec, value: Spec, axis: int = 0, start: Dim | Spec = 0) -> Spec:
    at = resolve_axis("with_slice", x.shape, axis)
    if len(value.shape) != len(x.shape) or any(
        i != at and differ(x.shape[i], value.shape[i]) for i in range(len(x.shape))
    ):
        raise ShapeError(
            f"with_slice needs a value that matches {x} off axis {axis} but gets {value}"
        )
    if isinstance(start, Spec):
        dtypes.need_integer("with_slice", start.dtype, "an integer start")
        if start.shape:
            raise ShapeError(f"with_slice needs a scalar start but gets {start}")
    size, width = x.shape[at], value.shape[at]
    first = 0 if isinstance(start, Spec) else start
    if isinstance(first, int) and first < 0:
        first = first + size
    gaps = (first, size - width, size - width - first)
    if any(isinstance(gap, int) and gap < 0 for gap in gaps):
        place = "" if isinstance(start, Spec) else f" from position {start}"
        raise AxisError(f"with_slice: {value} does not fit in axis {axis} of {x}{place}")
    return Spec(x.shape, dtypes.common("with_slice", x, value))


@rule()
def pad(
    x: Spec, widths: Widths, axis: Axes = None, value: Operand = 0, mode: str = "constant"
) -> Spec:
    if mode not in PAD_MODES:
        raise ConfigError(f"pad takes a mode among {', '.join(PAD_MODES)}, not {mode!r}")
    if isinstance(value, Spec) and value.shape:
        raise ShapeError(f"pad needs a scalar value but gets {value}")
    shape = []
    for size, (before, after) in zip(x.shape, pad_widths(x, widths, axis), strict=True):
        if isinstance(size, int) and isinstance(before, int) and isinstance(after, int):
            _need_room(x, size, before, after, mode)
        shape.append(size + before + after)
    return Spec(tuple(shape), combine("pad", x, value).dtype)


def _need_room(x: Spec, size: int, before: int, after: int, mode: str) -> None:
    refusal = f"cannot pad an axis of size {size} in {x} by ({before}, {after})"
    kept = size + min(0, before) + min(0, after)
    if kept < 0:
        raise ShapeError(f"{refusal}: that crops more than there is")
    if mode == "constant":
        return
    widest = max(before, after)
    if mode == "reflect" and widest > 0 and widest >= size:
        raise ShapeError(f"{refusal}: reflection needs widths below the size")
    if widest > 0 and (kept if mode == "circular" else size) == 0:
        raise ShapeError(f"{refusal}: there is nothing to repeat")


def pad_widths(x: Spec, widths: Widths, axis: Axes) -> tuple[tuple[Any, Any], ...]:
    """What goes before and after each axis. Flat widths are PyTorch's, and pairs NumPy's."""
    rank = len(x.shape)
    given = widths if isinstance(widths, tuple) else (widths,)
    nested = any(isinstance(width, tuple) for width in given)
    pairs = given if nested else tuple(given[i : i + 2] for i in range(0, len(given), 2))
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ShapeError(f"pad needs widths in pairs of (before, after) but gets {widths}")
    if axis is not None:
        resolve_axes("pad", x.shape, axis)
        axes = [i % rank for i in (axis if isinstance(axis, tuple) else (axis,))]
        pairs = pairs * len(axes) if len(pairs) == 1 else pairs
    else:
        axes = list(range(rank)) if nested else list(range(rank))[::-1][: len(pairs)]
    if len(pairs) != len(axes):
        raise ShapeError(
            f"pad needs a pair of widths for each of {len(axes)} axes of {x} but gets "
            f"{len(pairs)}; `axis=` says which axes are meant"
        )
    by_axis = dict(zip(axes, pairs, strict=True))
    return tuple(by_axis.get(i, (0, 0)) for i in range(rank))


@rule()
def roll(x: Spec, shift: Dim | Shape, axis: Axes = None) -> Spec:
    resolve_axes("roll", x.shape, axis)
    if isinstance(shift, tuple) and len(shift) != (len(axis) if isinstance(axis, tuple) else 1):
        raise ShapeError(f"roll needs an axis for each shift but gets {shift} and axis={axis}")
    return x


@rule()
def flip(x: Spec, axis: Axes = None) -> Spec:
    resolve_axes("flip", x.shape, axis)
    return x


@rule_family("tril", "triu")
def triangle(op: str, x: Spec) -> Spec:
    if len(x.shape) < 2:
        raise ShapeError(f"{op} needs at least 2 axes but gets {x}")
    return x
